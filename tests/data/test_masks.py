import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from dpl_core.data.formats.masks import Legend, read_mask
from dpl_core.data.formats.problems import Fault, FileError
from tests.data.files import (
    COLOURS,
    rgb,
    save_16_bit_colour,
    save_packed_grey,
    save_pgm,
    shapes,
    with_alpha,
    with_palette,
)
from tests.helpers import save

BY_INDEX = Legend({"0": 0, "1": 1, "2": 2, "255": 255})
BY_COLOUR = Legend({",".join(map(str, colour)): index for index, colour in enumerate(COLOURS)})
masks = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 2))

INDEX_FORMS = {
    "grey": lambda path, mask: save(path / "m.png", mask),
    "2-bit": lambda path, mask: save_packed_grey(path / "m.png", mask, 2),
    "4-bit": lambda path, mask: save_packed_grey(path / "m.png", mask, 4),
    "16-bit": lambda path, mask: save(path / "m.png", mask.astype(np.uint16)),
    "32-bit": lambda path, mask: save(path / "m.tif", mask.astype(np.int32)),
    "float": lambda path, mask: save(path / "m.tif", mask.astype(np.float32)),
    "lzw": lambda path, mask: save(path / "m.tif", mask, compression="tiff_lzw"),
    "grey-alpha": lambda path, mask: save(path / "m.png", with_alpha(mask)),
    "rgb": lambda path, mask: save(path / "m.png", rgb(mask)),
    "rgba": lambda path, mask: save(path / "m.png", with_alpha(rgb(mask))),
    "16-bit-rgb": lambda path, mask: save_16_bit_colour(path / "m.png", rgb(mask)),
    "16-bit-rgb-tiff": lambda path, mask: save_16_bit_colour(path / "m.tif", rgb(mask)),
    "palette": lambda path, mask: save(path / "m.png", with_palette(mask, COLOURS)),
    "palette-as-ramp": lambda path, mask: save(
        path / "m.png", with_palette(mask, rgb(np.uint8([0, 128, 255])))
    ),
    "renumbered-greys": lambda path, mask: save(
        path / "m.png", with_palette(2 - mask, rgb(np.uint8([2, 1, 0])))
    ),
    "gif": lambda path, mask: save(path / "m.gif", mask),
    "bmp": lambda path, mask: save(path / "m.bmp", mask),
    "webp": lambda path, mask: save(path / "m.webp", mask, lossless=True),
    "pgm": lambda path, mask: save(path / "m.pgm", mask),
    "pgm-to-2": lambda path, mask: save_pgm(path / "m.pgm", mask, 2),
    "pgm-to-1000": lambda path, mask: save_pgm(path / "m.pgm", mask, 1000),
}
COLOUR_FORMS = {
    "rgb": lambda path, mask: save(path / "m.png", COLOURS[mask]),
    "clear-background": lambda path, mask: save(path / "m.png", with_alpha(COLOURS[mask], 255 * (mask > 0))),
    "reordered-palette": lambda path, mask: save(path / "m.png", with_palette(2 - mask, COLOURS[::-1])),
    "gif": lambda path, mask: save(path / "m.gif", with_palette(mask, COLOURS)),
    "cmyk": lambda path, mask: save(path / "m.tif", Image.fromarray(COLOURS[mask]).convert("CMYK")),
    "ppm": lambda path, mask: save(path / "m.ppm", COLOURS[mask]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("masks")


@pytest.mark.parametrize("form", INDEX_FORMS)
@given(mask=masks)
def test_every_form_of_an_index_mask_reads_the_same(folder, form, mask):
    assert read_mask(INDEX_FORMS[form](folder, mask), BY_INDEX).labels.tolist() == mask.tolist()


@pytest.mark.parametrize("form", COLOUR_FORMS)
@given(mask=masks)
def test_every_form_of_a_colour_mask_reads_the_same(folder, form, mask):
    assert read_mask(COLOUR_FORMS[form](folder, mask), BY_COLOUR).labels.tolist() == mask.tolist()


@given(mask=masks, ids=st.lists(st.integers(-5, 2**31 - 1), min_size=3, max_size=3, unique=True))
def test_wide_ids_are_not_wrapped_or_clipped(folder, mask, ids):
    read = read_mask(
        save(folder / "m.tif", np.int32(ids)[mask]), Legend({str(value): i for i, value in enumerate(ids)})
    )
    assert read.labels.tolist() == mask.tolist()
    assert sum(read.values.values()) == mask.size


@pytest.mark.parametrize("white", ["1", "255", "255,255,255"])
@pytest.mark.parametrize("name", ["m.png", "m.bmp", "m.tif", "m.pbm"])
def test_white_in_a_one_bit_mask_is_whatever_the_legend_calls_it(tmp_path, white, name):
    mask, black = shapes() > 0, "0,0,0" if "," in white else "0"
    assert (read_mask(save(tmp_path / name, mask), Legend({black: 0, white: 1})).labels == mask).all()


@pytest.mark.parametrize("channel", [0, 1, 2])
def test_channel_0_is_red(tmp_path, channel):
    pixels = np.full((32, 48, 3), 999)
    pixels[..., channel] = shapes()
    path = save_16_bit_colour(tmp_path / "m.png", pixels)
    assert (read_mask(path, Legend(BY_INDEX.indexes, channel)).labels == shapes()).all()


def test_a_mask_that_lives_in_alpha_needs_its_channel(tmp_path):
    path = save(tmp_path / "m.png", with_alpha(np.zeros((32, 48, 3), np.uint8), shapes()))
    with pytest.raises(FileError) as caught:
        read_mask(path, BY_INDEX)
    assert caught.value.fault is Fault.ALPHA
    assert (read_mask(path, Legend(BY_INDEX.indexes, 3)).labels == shapes()).all()


@pytest.mark.parametrize(
    ("name", "pixels", "options", "fault"),
    [
        ("m.png", shapes(), {"format": "JPEG"}, Fault.LOSSY),
        ("m.webp", shapes(), {}, Fault.LOSSY),
        ("m.tif", rgb(shapes()), {"compression": "jpeg"}, Fault.LOSSY),
        ("m.tif", shapes() / np.float32(2), {}, Fault.FRACTIONS),
        ("m.tif", shapes(), {"save_all": True, "append_images": [Image.new("L", (48, 32))]}, Fault.FRAMES),
        ("m.tif", np.arange(300 * 300, dtype=np.int32).reshape(300, 300), {}, Fault.MANY_VALUES),
    ],
)
def test_masks_that_cannot_be_trusted_are_refused(tmp_path, name, pixels, options, fault):
    with pytest.raises(FileError) as caught:
        read_mask(save(tmp_path / name, pixels, **options), BY_INDEX)
    assert caught.value.fault is fault


def test_a_grey_ramp_is_ambiguous_when_unknown_greys_would_be_ignored(tmp_path):
    path = INDEX_FORMS["palette-as-ramp"](tmp_path, shapes())
    with pytest.raises(FileError) as caught:
        read_mask(path, Legend(BY_INDEX.indexes, ignore_unmapped=True))
    assert caught.value.fault is Fault.PALETTE
