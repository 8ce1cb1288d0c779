"""Opening picture files, with their samples exactly as they were saved."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dpl_core.data.problems import Fault, FileError
from dpl_core.errors import raise_if_storage_failed
from dpl_core.limits import MAX_PIXELS

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "GIF", "WEBP")

Image.MAX_IMAGE_PIXELS = MAX_PIXELS

# EXIF orientation: (transpose, flip rows, flip columns).
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Any failure to decode inside the block becomes a `FileError`."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise FileError(Fault.TOO_LARGE, f"{file.width}x{file.height}")
            # Phones add a preview frame to their JPEGs, which Pillow then calls MPO.
            if getattr(file, "is_animated", False) and file.format != "MPO":
                raise FileError(Fault.FRAMES)
            yield file
    except Image.DecompressionBombError:
        raise FileError(Fault.TOO_LARGE) from None
    except UnidentifiedImageError:
        raise FileError(Fault.UNREADABLE, "not a picture in a supported format") from None
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        raise_if_storage_failed(error, path)
        raise FileError(Fault.UNREADABLE, getattr(error, "strerror", None) or str(error)) from None


def samples(file: Image.Image, path: Path) -> np.ndarray:
    """[H, W] or [H, W, C] in the file's own range and channel order, turned as a viewer shows it."""
    highest = stored_maximum(file)
    if file.mode in ("RGB", "RGBA") and highest and highest > 255:
        return _deep_colour(file, path)
    pixels = np.asarray(file)
    if pixels.dtype.kind in "iu" and highest not in (None, 255, 65535) and file.mode != "P":
        # Pillow stretched these to the full range; that can be undone exactly.
        stretched_to = 255 if pixels.dtype == np.uint8 else 65535
        pixels = np.rint(pixels * (highest / stretched_to)).astype(pixels.dtype)
    return upright(pixels, file)


def stored_maximum(file: Image.Image) -> int | None:
    """The highest sample that the file can hold, where Pillow would rescale it. Ask before decoding."""
    arguments = file.tile[0].args if getattr(file, "tile", None) else None  # type: ignore[attr-defined]
    if file.format == "PPM" and isinstance(arguments, tuple) and isinstance(arguments[-1], int):
        return arguments[-1] if file.mode not in ("1", "F") and len(arguments) == 2 else None
    if file.format == "TIFF" and file.mode in ("RGB", "RGBA"):
        return 2 ** int(np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 8))) - 1
    raw_mode = arguments[0] if isinstance(arguments, tuple) else arguments
    bits = re.match(r"(?:L|LA|RGB|RGBA);(2|4|16)", str(raw_mode)) if file.format in ("PNG", "TIFF") else None
    return 2 ** int(bits[1]) - 1 if bits else None


def _deep_colour(file: Image.Image, path: Path) -> np.ndarray:
    """Pillow keeps only the top 8 bits of 16-bit colour, which turns SYNTHIA's masks into zeros."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise FileError(Fault.UNREADABLE, "its 16-bit data is damaged")
    pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return pixels if file.format == "TIFF" else upright(pixels, file)  # OpenCV has turned a TIFF already.


def upright(pixels: np.ndarray, file: Image.Image) -> np.ndarray:
    """Call after decoding: Pillow turns a TIFF itself, and then drops the tag."""
    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    transpose, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (False, False, False))
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1])


def content_digest(pixels: np.ndarray) -> bytes:
    """The same for the same picture, whatever the file's name, format or metadata."""
    digest = hashlib.sha256(f"{pixels.dtype}{pixels.shape}".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()[:16]
