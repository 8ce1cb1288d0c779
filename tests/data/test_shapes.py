"""Shapes and run lengths, against independent readings of their definitions."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_masks

from dpl_core.data.formats import coco, cvat
from dpl_core.data.formats.labels import FORMATS
from dpl_core.data.formats.masks import Drawn, Legend
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import FileError
from dpl_core.data.formats.shapes import Shape, box, ellipse, paint, polygon
from tests.data.exports import cvat_mask, labelme_mask, run_lengths

SIZE = (24, 16)
LEGEND = Legend({"a": 1}, background=0, by_name=True, labels={"0": "a"})
# Sevenths keep corners off the pixel centres.
coordinates = st.integers(-60, 230).map(lambda sevenths: sevenths / 7)
outlines = st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=9)
bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70))
json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts"]), inner),
)


def filled(patch, size=SIZE):
    return paint([Shape("a", Drawn.AREA, [patch])], size, LEGEND).labels == 1


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("shapes"), iter(range(10**6))

    def read(label_format, content, size=SIZE):
        (file := folder / str(next(numbers))).write_text(content)
        return FORMATS[label_format].mask(folder, Origin((file.name,), "a.png"), size, LEGEND).labels == 1

    return read


def coco_file(segmentation, **more):
    annotation = {"id": 1, "image_id": 1, "category_id": 5, "segmentation": segmentation, **more}
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 5, "name": "a"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [annotation]})


@given(outlines)
def test_a_polygon_covers_the_pixels_whose_centres_it_holds(points):
    def holds(x, y):
        edges = zip(points, [*points[1:], points[0]], strict=True)
        crossed = [a + (y - b) * (c - a) / (d - b) for (a, b), (c, d) in edges if (b > y) != (d > y)]
        return None if any(abs(at - x) < 1e-9 for at in crossed) else sum(at > x for at in crossed) % 2 == 1

    for (row, column), covered in np.ndenumerate(filled(polygon(points, SIZE))):
        assert holds(column + 0.5, row + 0.5) in (covered, None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@given(st.lists(st.tuples(st.floats(0, 60), st.floats(0, 60)), min_size=3, max_size=6))
def test_a_polygon_differs_from_pycocotools_only_along_its_edges(points):
    theirs = coco_masks.decode(coco_masks.frPyObjects([np.ravel(points).tolist()], 60, 60))[..., 0]
    starts = np.array(points)
    edges = np.roll(starts, -1, axis=0) - starts
    for centre in np.argwhere(filled(polygon(points, (60, 60)), (60, 60)) != theirs)[:, ::-1] + 0.5:
        along = (((centre - starts) * edges).sum(1) / ((edges**2).sum(1) + 1e-12)).clip(0, 1)
        assert np.linalg.norm(starts + along[:, None] * edges - centre, axis=1).min() < 0.5


def test_a_long_outline_and_a_thin_one_keep_their_areas():
    angles = np.linspace(0, 2 * math.pi, 3000, endpoint=False)
    disc = filled(polygon(50 + 40 * np.c_[np.cos(angles), np.sin(angles)], (100, 100)), (100, 100))
    assert np.array_equal(disc, filled(ellipse((50, 50), (40, 40), (100, 100)), (100, 100)))
    assert filled(polygon([(0, 2), (24, 9), (24, 10), (0, 3)], SIZE)).sum() == 24


def test_boxes_and_ellipses_turn_clockwise():
    for patch in (box([2, 7, 22, 9], SIZE, 45), ellipse((12, 8), (10, 1), SIZE, 45)):
        assert (filled(patch)[12, 16], filled(patch)[3, 16]) == (True, False)


@given(bitmaps)
def test_run_lengths_are_read_as_pycocotools_writes_them(read, bitmap):
    compressed = coco_masks.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode()
    plain = run_lengths(bitmap.T)
    for counts in (compressed, plain, plain[: len(plain) // 2 * 2]):
        content = coco_file({"size": bitmap.shape, "counts": counts})
        assert np.array_equal(read("COCO", content, bitmap.shape[::-1]), bitmap)


@given(bitmaps, st.integers(-5, 30), st.integers(-5, 20))
def test_the_brushed_masks_of_cvat_and_labelme_land_in_their_boxes(read, bitmap, left, top):
    expected = np.zeros((120, 120), bool)
    expected[5 + top :, 5 + left :][: len(bitmap), : bitmap.shape[1]] = bitmap
    xml = f'<annotations><image name="a.png">{cvat_mask("a", bitmap, left, top)}</image></annotations>'
    assert np.array_equal(read("CVAT", xml), expected[5:21, 5:29])
    document = json.dumps({"shapes": [labelme_mask("a", bitmap, left, top)]})
    assert np.array_equal(read("labelme", document), expected[5:21, 5:29])


@given(json_values, json_values, st.sampled_from(["polygon", "rectangle", "circle", "mask", "star"]))
def test_a_malformed_shape_is_a_fault_of_its_file_and_never_a_crash(read, value, other, kind):
    shape = {"label": "a", "shape_type": kind, "points": value, "mask": other}
    words = " ".join(map(str, value if isinstance(value, list) else [value]))
    tag = f'<mask label="a" rle="{words.replace(" ", ",")}" left="0" top="0" width="2" height="2"/>'
    for label_format, content in {
        "COCO": coco_file(value, bbox=other),
        "labelme": json.dumps({"shapes": [shape], "imageWidth": None}),
        "YOLO": ascii(f"0 {words}")[1:-1],
        "CVAT": ascii(f'<annotations><image name="a.png">{tag}</image></annotations>')[1:-1],
    }.items():
        try:
            assert read(label_format, content).shape == (16, 24)
        except FileError as error:
            assert error.detail


@given(st.data())
def test_a_damaged_shared_file_is_read_or_refused(data):
    xml = '<annotations><image name="a.png"><polygon label="a" points="1,1;9,1;9,9"/></image></annotations>'
    for parse, text in ((coco.parse, coco_file([[1, 1, 9, 1, 9, 9]])), (cvat.parse, xml)):
        start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        try:
            assert len(parse((text[:start] + text[start + length :]).encode()).entries) <= 1
        except FileError as error:
            assert error.detail
