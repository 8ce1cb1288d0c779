import numpy as np
import pytest
import tifffile
from PIL import Image

from dpl_core.data.formats.images import read_image
from dpl_core.data.formats.masks import Legend, read_mask
from dpl_core.data.formats.problems import Fault, FileError
from tests.data.files import COLOURS, rgb, shapes
from tests.helpers import noise, save

PHOTO = noise()
GREY, DEEP, LABELS = PHOTO[..., 0], PHOTO.astype(np.uint16) * 16 + 5, shapes()
PLANES = np.moveaxis(DEEP, 2, 0)
BY_INDEX = Legend({"0": 0, "1": 1, "2": 2})
BANDS = {"photometric": "minisblack", "planarconfig": "separate"}
COLOUR_MAP = np.pad(COLOURS, ((0, 253), (0, 0))).T.astype(np.uint16)


@pytest.fixture
def write(tmp_path):
    def write(pixels, *more_pages, **options):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        for page, page_options in more_pages:
            tifffile.imwrite(tmp_path / "a.tif", page, append=True, metadata=None, **page_options)
        return tmp_path / "a.tif"

    return write


def nodata(value):
    return {"extratags": [(42113, "s", 0, str(value))]}


def fault_of(read, *arguments):
    with pytest.raises(FileError) as caught:
        read(*arguments)
    return caught.value.fault


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (PLANES, {"photometric": "rgb", "planarconfig": "separate"}, DEEP),
        (PLANES, {**BANDS, "compression": "lzw", "predictor": True}, DEEP),
        (DEEP, {"photometric": "minisblack", "planarconfig": "contig"}, DEEP),
        (DEEP, {"tile": (16, 16), "bigtiff": True, "byteorder": ">", "compression": "zstd"}, DEEP),
        (PLANES, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}, DEEP),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}, DEEP),
        (DEEP[..., 0], {"bitspersample": 12}, rgb(DEEP[..., 0])),
        (GREY >> 4, {"bitspersample": 4}, rgb((GREY >> 4) * 17)),
        (GREY[None, ..., None], {}, rgb(GREY)),
        (255 - GREY, {"photometric": "miniswhite"}, rgb(GREY)),
        (~DEEP[..., 0], {"photometric": "miniswhite"}, rgb(DEEP[..., 0])),
        (GREY > 127, {}, rgb(np.uint8(255) * (GREY <= 127))),
        (LABELS, {"colormap": COLOUR_MAP * 257}, COLOURS[LABELS]),
        (LABELS, {"colormap": COLOUR_MAP}, COLOURS[LABELS]),
        (DEEP.astype(np.int64), {"photometric": "rgb"}, DEEP),
        (DEEP, nodata(0), DEEP),
        (GREY, nodata(GREY[0, 0]), rgb(GREY)),
        (GREY.astype(np.int8), {}, rgb(GREY.astype(np.int8).astype(np.float32))),
        *((GREY.astype(kind), {}, rgb(GREY.astype(np.float32))) for kind in ("f2", "f4", "f8")),
    ],
)
def test_every_form_of_a_tiff_image(write, pixels, options, expected):
    np.testing.assert_array_equal(read_image(write(pixels, **options)), expected, strict=True)


def test_a_ycbcr_jpeg_has_the_colours_that_pillow_gives_it(write):
    path = write(PHOTO, compression="jpeg")
    with Image.open(path) as file:
        assert (read_image(path) == np.asarray(file.convert("RGB"))).all()


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [("u2", 0, 0), ("i2", -9999, -9999), ("f4", np.finfo("f4").min, "-3.40282e+38"), ("f4", -99.9, -99.9)],
)
def test_nodata_in_a_deep_image_becomes_nan(write, kind, value, text):
    pixels = np.where(LABELS == 1, value, DEEP[..., 0].astype(float)).astype(kind)
    expected = rgb(np.where(LABELS == 1, np.nan, DEEP[..., 0])).astype(np.float32)
    np.testing.assert_array_equal(read_image(write(pixels, **nodata(text))), expected, strict=True)


def test_overviews_thumbnails_and_mask_pages_are_no_frames(write):
    valid = (LABELS != 1, {"subfiletype": 4, "photometric": "mask"})
    path = write(LABELS, valid, (LABELS[::2, ::2], {"subfiletype": 1}), (PHOTO[:9, :9], {}), metadata=None)
    assert (read_image(path) == rgb(LABELS)).all()
    assert (read_mask(path, BY_INDEX).labels == np.where(LABELS == 1, 255, LABELS)).all()


@pytest.mark.parametrize(
    ("pixels", "options", "fault"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "ZYX"}}, Fault.FRAMES),
        (PLANES, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "TYX"}}, Fault.FRAMES),
        (PLANES, {"photometric": "minisblack", "metadata": None}, Fault.FRAMES),
        (PLANES[:2], BANDS, Fault.BANDS),
        (PLANES[[0, 1, 2, 0]], BANDS, Fault.BANDS),
        (None, {"shape": (17_000, 17_000), "dtype": "u1"}, Fault.TOO_LARGE),
    ],
)
def test_tiffs_that_are_not_one_picture_are_refused(write, pixels, options, fault):
    assert fault_of(read_image, write(pixels, **options)) is fault


def test_a_second_picture_of_another_type_is_a_frame(write):
    assert fault_of(read_image, write(GREY, (PHOTO, {}))) is Fault.FRAMES


@pytest.mark.filterwarnings("ignore:.*reading array from closed file")
def test_ome_companion_files_are_not_opened(write, tmp_path):
    tifffile.imwrite(tmp_path / "other.tif", 255 - GREY, compression="zlib")
    description = (
        '<?xml version="1.0"?><OME UUID="urn:uuid:1"><Image ID="Image:0">'
        '<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="48" SizeY="32" SizeC="1" SizeZ="1" SizeT="1">'
        '<Channel SamplesPerPixel="1"/><TiffData IFD="0" PlaneCount="1">'
        '<UUID FileName="other.tif">urn:uuid:2</UUID></TiffData></Pixels></Image></OME>'
    )
    path = write(GREY, description=description, metadata=None)
    assert (tifffile.imread(path) == 255 - GREY).all()
    assert (read_image(path) == rgb(GREY)).all()


@pytest.mark.parametrize("kind", ["i1", "u2", "i8", "u8", "f2", "f8"])
def test_a_mask_of_any_sample_type(write, kind):
    assert (read_mask(write(LABELS.astype(kind)), BY_INDEX).labels == LABELS).all()


@pytest.mark.parametrize(("kind", "value"), [("f4", np.nan), ("i2", -9999), ("u1", 200)])
@pytest.mark.parametrize("missing", [LABELS == 1, LABELS >= 0])
def test_nodata_in_a_mask_is_ignored(write, kind, value, missing):
    mask = read_mask(write(np.where(missing, value, LABELS * 1.0).astype(kind), **nodata(value)), BY_INDEX)
    assert (mask.labels == np.where(missing, 255, LABELS)).all()
    assert sum(mask.values.values()) == (~missing).sum()


def test_a_nodata_value_with_a_class_is_that_class(write):
    path = write(LABELS, **nodata(0))
    mask = read_mask(path, BY_INDEX)
    assert (mask.nodata_class, mask.labels.tolist()) == ("0", LABELS.tolist())
    assert read_mask(path, Legend({"1": 0, "2": 1})).values.keys() == {"1", "2"}


def test_white_is_zero_masks_are_read_as_their_writer_meant(write, tmp_path):
    objects, legend = LABELS > 0, Legend({"0": 0, "255": 1})
    fax = save(tmp_path / "fax.tif", objects, compression="group4", tiffinfo={262: 0})
    assert (read_mask(fax, legend).labels == objects).all()
    assert (read_mask(write(objects), legend).labels == objects).all()
    inverting_lut = write(objects * np.uint8(255), photometric="miniswhite", description="ImageJ=1.54f\n")
    assert (read_mask(inverting_lut, legend).labels == objects).all()
    assert fault_of(read_mask, write(objects, metadata=None, software=False), legend) is Fault.WHITE_IS_ZERO


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "minisblack", "extrasamples": ["unassalpha"]}),
        (3, {"photometric": "rgb"}),
        (4, {"photometric": "rgb"}),
        (5, {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_one_hot_masks_are_refused_as_such(write, classes, options):
    path = write(np.eye(classes, dtype=np.uint8)[LABELS % classes], **options)
    assert fault_of(read_mask, path, BY_INDEX) is Fault.ONE_HOT
    assert (read_mask(path, Legend(BY_INDEX.indexes, 0)).labels == (LABELS % classes == 0)).all()
