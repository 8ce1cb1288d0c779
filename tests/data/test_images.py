import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from dpl_core.data.formats.images import read_image, resize_image, to_unit_range, working_size
from dpl_core.data.formats.problems import Fault, FileError
from tests.data.files import rgb, save_16_bit_colour, save_pgm, with_alpha
from tests.helpers import noise, save

PHOTO = noise()
GREY = PHOTO[..., 0]


@pytest.mark.parametrize(
    ("name", "pixels", "expected"),
    [
        *((f"a.{ending}", PHOTO, PHOTO) for ending in ("png", "TIF", "bmp", "ppm")),
        ("a.png", with_alpha(PHOTO), PHOTO),
        ("a.tif", Image.fromarray(PHOTO).convert("CMYK"), PHOTO),
        ("a.png", GREY, rgb(GREY)),
        ("a.gif", GREY, rgb(GREY)),
        ("a.png", with_alpha(GREY), rgb(GREY)),
        ("a.png", GREY > 127, rgb(255 * (GREY > 127))),
        ("a.png", GREY.astype(np.uint16) * 257, rgb(GREY)),
        ("a.tif", GREY.astype(np.int32) * 257, rgb(GREY)),
    ],
)
def test_every_form_of_an_image_reads_the_same(tmp_path, name, pixels, expected):
    image = read_image(save(tmp_path / name, pixels))
    assert image.dtype == np.uint8
    assert (image == expected).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_16_bit_colour_keeps_every_bit(tmp_path, name):
    deep = PHOTO.astype(np.uint16) * 16 + 5
    assert (read_image(save_16_bit_colour(tmp_path / name, deep)) == deep).all()


def test_12_bit_data_is_neither_dark_nor_clipped(tmp_path):
    deep = GREY.astype(np.uint16) * 16 + 5
    for path in (save(tmp_path / "a.png", deep), save_pgm(tmp_path / "a.pgm", deep, 4095)):
        image = read_image(path)
        assert (image == rgb(deep)).all()
        assert np.allclose(to_unit_range(image, 4095), rgb(GREY) / 255, atol=0.005)
    smaller = resize_image(image, (24, 16)) / 16
    assert np.allclose(smaller, resize_image(rgb(GREY), (24, 16)), atol=1.5)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    with Image.open(path := save(tmp_path / name, PHOTO, exif=exif)) as file:
        expected = np.asarray(ImageOps.exif_transpose(file))
    assert expected.shape[:2] == ((48, 32) if orientation > 4 else (32, 48))
    assert (read_image(path) == expected).all()


def fault_of(path):
    with pytest.raises(FileError) as caught:
        read_image(path)
    return caught.value.fault


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.gif", "a.webp"])
def test_a_truncated_file_is_unreadable(tmp_path, name):
    content = save(tmp_path / name, PHOTO).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 2 // 3])
    assert fault_of(tmp_path / name) is Fault.UNREADABLE


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(tmp_path / "a.png", PHOTO).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    assert fault_of(tmp_path / "a.png") is Fault.TOO_LARGE


def test_the_working_size_keeps_proportions():
    assert working_size((480, 360), (256, 192)) == (256, 192)
    assert working_size((300, 1200), (200, 200)) == (100, 400)
    assert working_size((501, 1), None) == (501, 32)
