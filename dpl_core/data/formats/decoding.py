"""Opens picture files, and gives their samples exactly as they were saved."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.raster import Raster, converted_to_rgb, is_lossy_webp, known_orientation
from dpl_core.data.formats.tiff import SIGNATURES, read_tiff
from dpl_core.errors import InputError, WorkError, is_transient
from dpl_core.limits import MAX_PIXELS
from dpl_core.store.downloads import on_disk

PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "GIF", "WEBP")

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def read_raster(path: Path, *, pages_are_bands: bool = False) -> Raster:
    """Decodes a file by its content, whatever its extension. A damaged file raises `FileError`."""
    with as_file_errors(path):
        local = on_disk(path)
        with local.open("rb") as file:
            is_tiff = file.read(4) in SIGNATURES
        return read_tiff(local, pages_are_bands) if is_tiff else _read_with_pillow(local)


@contextmanager
def as_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileError, InputError, MemoryError, WorkError):
        raise
    except Image.DecompressionBombError:
        raise FileError(Fault.TOO_LARGE) from None
    except UnidentifiedImageError:
        raise FileError(Fault.UNREADABLE, "not a picture in a supported format") from None
    except Exception as error:  # Each codec has errors of its own, and a damaged header can cause any other.
        for cause in (error, error.__context__):  # tifffile wraps the system's errors in its own.
            if isinstance(cause, OSError) and is_transient(cause):
                cause.filename = cause.filename or str(path)
                raise cause from None
        raise FileError(Fault.UNREADABLE, getattr(error, "strerror", None) or str(error)) from None


def _read_with_pillow(path: Path) -> Raster:
    with Image.open(path, formats=PILLOW_FORMATS) as file:
        if file.width * file.height > MAX_PIXELS:
            raise FileError(Fault.TOO_LARGE, f"{file.width}x{file.height}")
        # Phones add a preview frame to their JPEGs, which Pillow then calls MPO.
        if getattr(file, "is_animated", False) and file.format != "MPO":
            raise FileError(Fault.FRAMES)
        highest = _stored_maximum(file)
        samples = np.atleast_3d(_samples(file, path, highest))
        has_alpha = samples.shape[2] in (2, 4)
        return Raster(
            samples[..., :-1] if has_alpha else samples,
            highest or (1 if file.mode == "1" else 256**samples.itemsize - 1),
            is_rgb=samples.shape[2] >= 3,
            alpha=samples[..., -1] if has_alpha else None,
            alpha_place=samples.shape[2] - 1,
            palette=_palette(file, samples) if file.mode == "P" else None,
            orientation=known_orientation(file.getexif().get(ExifTags.Base.Orientation)),
            lossy=_lossy(file, path),
        )


def _samples(file: Image.Image, path: Path, highest: int | None) -> np.ndarray:
    if file.mode in ("RGB", "RGBA") and highest and highest > 255:
        return _deep_colour(path)
    pixels = np.asarray(file)
    if file.mode == "CMYK":
        return converted_to_rgb(pixels, "CMYK")
    if pixels.dtype.kind in "iu" and highest not in (None, 255, 65535) and file.mode != "P":
        # Pillow stretched these to the full range; that can be undone exactly.
        stretched_to = 255 if pixels.dtype == np.uint8 else 65535
        pixels = np.rint(pixels * (highest / stretched_to)).astype(pixels.dtype)
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels


def _stored_maximum(file: Image.Image) -> int | None:
    """Returns the file's highest possible sample, if Pillow would rescale it. Call it before decoding."""
    arguments = file.tile[0].args if getattr(file, "tile", None) else None  # type: ignore[attr-defined]
    if file.format == "PPM" and isinstance(arguments, tuple) and isinstance(arguments[-1], int):
        return arguments[-1] if file.mode not in ("1", "F") and len(arguments) == 2 else None
    raw_mode = arguments[0] if isinstance(arguments, tuple) else arguments
    bits = re.match(r"(?:L|LA|RGB|RGBA);(2|4|16)", str(raw_mode)) if file.format == "PNG" else None
    return 2 ** int(bits[1]) - 1 if bits else None


def _deep_colour(path: Path) -> np.ndarray:
    """Decodes 16-bit colour with OpenCV. Pillow keeps only the top 8 bits, which are 0 in SYNTHIA's masks."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise FileError(Fault.UNREADABLE, "its 16-bit data is damaged")
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def _palette(file: Image.Image, indexes: np.ndarray) -> np.ndarray:
    """Returns the palette, padded with black for any index beyond its end."""
    colours = np.array(file.getpalette() or [], np.uint8).reshape(-1, 3)
    return np.pad(colours, ((0, max(0, int(indexes.max()) + 1 - len(colours))), (0, 0)))


def _lossy(file: Image.Image, path: Path) -> str:
    if file.format == "WEBP":
        return "lossy WebP" * is_lossy_webp(path.read_bytes())
    return "JPEG" * (file.format in ("JPEG", "MPO"))


def content_digest(pixels: np.ndarray) -> bytes:
    """Hashes decoded pixels, so that a file's name, format and metadata make no difference."""
    digest = hashlib.sha256(f"{pixels.dtype}{pixels.shape}".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()[:16]
