"""Images with many bands, and predictions that lie on a map."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats.images import read_image
from dpl_core.data.formats.listing import list_pictures
from dpl_core.data.formats.predictions import is_prediction, mask_files, without_predictions, write_mask
from dpl_core.spec.documents import resolve_job
from dpl_core.store.folders import JobFolder
from tests.data.files import CLASSES, counts, rgb, shapes, write_set
from tests.helpers import load, noise, save

FIVE = np.dstack([noise(0), noise(1)])[..., :5]
UTM = [
    (33550, "d", 3, (0.5, 0.5, 0), True),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0), True),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633), True),
    (34737, "s", 0, "UTM 33°N|".encode(), True),
]


def tiff(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, **options)
    return path


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages.first.tags}


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (FIVE, {"photometric": "minisblack", "planarconfig": "contig"}),
        (FIVE, {"photometric": "rgb", "extrasamples": ["unassalpha", "unspecified"]}),
        (FIVE[..., :4], {"photometric": "rgb"}),
        (np.moveaxis(FIVE, 2, 0), {"photometric": "minisblack"}),
    ],
)
def test_bands_are_counted_as_the_file_has_them(tmp_path, pixels, options):
    path = tiff(tmp_path / "a.tif", pixels, **options)
    assert np.array_equal(read_image(path, (3, 0, 1)), FIVE[..., [3, 0, 1]])
    assert np.array_equal(read_image(path, (3,)), rgb(FIVE[..., 3]))


def test_a_block_without_bands_takes_its_domains(tmp_path):
    source, test = (
        write_set(tmp_path / "source", [shapes()], seed=5),
        write_set(tmp_path / "test", [shapes()]),
    )
    save(tmp_path / "target/t.png", FIVE[..., 1:])
    target = {"images": str(tmp_path / "target"), "bands": [3, 0, 1]}
    job = resolve_job({"classes": CLASSES, "source": source, "target": target, "test": test})
    [problem] = check_job(job).problems
    assert problem.startswith("test: 1 file without a band that 'bands' asks for")
    save(tmp_path / "test/images/0.png", FIVE[..., :4])
    for _ in range(2):  # The second comes from the manifest.
        data = fixed_data(job, JobFolder(tmp_path / "out"), None, lambda *_: None)
        assert np.array_equal(data.test.images.read(0), FIVE[..., [3, 0, 1]])
        assert (data.source.images.bands, data.target.bands) == (None, (3, 0, 1))
        assert "Only the bands [3, 0, 1] are used" in data.findings["notes"][0]


def test_a_prediction_lies_where_its_geotiff_does_without_its_nodata(tmp_path):
    pixels, expected = noise(0) | 1, shapes()
    pixels[:5], pixels[9, 9, 0], expected[:5] = 0, 0, 255
    image = tiff(tmp_path / "images/a.tif", pixels, extratags=[*UTM, (42113, "s", 0, "0", True)])
    write_mask(png := tmp_path / "out/a.png", shapes(), image)
    geotiff, _ = written = mask_files(png, image)
    assert sorted(png.parent.iterdir()) == sorted(written)
    assert all(
        is_prediction(path, unedited=True) and np.array_equal(load(path), expected) for path in written
    )
    assert [tags_of(geotiff)[code] for code, *_ in UTM] == [tags_of(image)[code] for code, *_ in UTM]
    assert tags_of(geotiff)[42113] == "255"

    assert without_predictions(list_pictures(tmp_path)).names == ["images/a.tif"]
    images = {"images": str(image.parent)}
    job = resolve_job({"classes": CLASSES, "source": images | {"labels": str(png.parent)}, "target": images})
    assert check_job(job).data().findings["source"]["pixels"] == counts(expected)
    tiff(geotiff, 0 * expected, software="dpl predict", description=tags_of(geotiff)[270], metadata=None)
    assert not is_prediction(geotiff, unedited=True)
    assert "several masks" in check_job(job).problems[0]


def test_a_world_file_places_the_stored_pixels(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    image, shown = save(tmp_path / "a.jpg", noise(0), exif=exif), np.rot90(shapes(), -1)
    (tmp_path / "a.JGW").write_bytes(b"2\r\n0\r\n0\r\n-2\r\n101\r\n199\r\n")
    (tmp_path / "a.prj").write_text('PROJCS["Local grid"]\n')
    write_mask(tmp_path / "out/a.png", shown, image)
    tags = tags_of(tmp_path / "out/a.tif")
    assert np.ravel(tags[34264])[:8].tolist() == [2, 0, 0, 100, 0, -2, 0, 200]
    assert tags[34737] == 'ESRI PE String = PROJCS["Local grid"]|'
    assert np.array_equal(load(tmp_path / "out/a.tif"), shapes())
    assert np.array_equal(load(tmp_path / "out/a.png"), shown)


def test_an_ordinary_image_gets_a_png_alone(tmp_path):
    image = tiff(tmp_path / "a.tif", 0 * noise(0), extratags=[(42113, "s", 0, "0", True)])
    write_mask(png := tmp_path / "out/a.png", shapes(), image)
    assert list(png.parent.iterdir()) == mask_files(png, image) == [png]
    assert np.array_equal(load(png), shapes())
