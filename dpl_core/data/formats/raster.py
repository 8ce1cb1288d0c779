"""A decoded picture file, in the one form that the readers of images and of masks start from."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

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


@dataclass(frozen=True)
class Raster:
    """A file's samples as they were saved: in their own range, and not yet turned upright."""

    bands: np.ndarray  # [H, W, C] without alpha.
    highest: int  # The largest unsigned sample that the file can hold.
    is_rgb: bool = False  # Whether the file calls its first three bands red, green and blue.
    alpha: np.ndarray | None = None  # [H, W]
    alpha_place: int = 0  # The place of alpha among the file's bands.
    palette: np.ndarray | None = None  # [N, 3] uint8, if the one band holds indexes.
    orientation: int = 1
    lossy: str = ""  # The name of the compression, if it changes values.
    # A file that shows 0 as white was saved from an array or from a picture, or does not say which.
    white_is_zero: Literal["array", "picture", "unknown"] | None = None
    nodata: float | None = None
    valid: np.ndarray | None = None  # [H, W] bool, from a TIFF's own mask page.

    def is_nodata(self) -> np.ndarray:
        """Marks the samples that hold the declared nodata value, as [H, W, C]."""
        if self.nodata is None:
            return np.zeros(self.bands.shape, bool)
        if np.isnan(self.nodata):
            return np.isnan(self.bands)
        if self.bands.dtype.kind == "f" and abs(self.nodata) > 1e38:
            # Writers round the type's limit when they print it.
            return np.abs(self.bands) > np.float64(1e38)
        with np.errstate(over="ignore"):
            return self.bands == self.nodata


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns stored pixels as a viewer does."""
    transpose, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (False, False, False))
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1])


def as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes `upright`. Only the two quarter turns are not their own inverse."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def known_orientation(tag: object) -> int:
    """Returns the EXIF orientation. Undefined values, such as the 0 that some cameras write, count as 1."""
    return int(tag) if isinstance(tag, int) and tag in _ORIENTATIONS else 1


def converted_to_rgb(pixels: np.ndarray, mode: str) -> np.ndarray:
    """Converts 8-bit pixels from one of Pillow's colour spaces, such as CMYK."""
    size = pixels.shape[1], pixels.shape[0]
    return np.asarray(Image.frombytes(mode, size, pixels.tobytes()).convert("RGB"))


def is_lossy_webp(content: bytes) -> bool:
    position = 12  # RIFF chunks follow the header: a name, a length, and data padded to even.
    while position < len(content) and content[position : position + 4] not in (b"VP8 ", b"VP8L"):
        length = int.from_bytes(content[position + 4 : position + 8], "little")
        position += 8 + length + length % 2
    return content[position : position + 4] == b"VP8 "
