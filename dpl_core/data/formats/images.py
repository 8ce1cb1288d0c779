"""Reads images as RGB arrays, and resizes them to the working size that the networks see."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from dpl_core.data.formats.bands import Bands, shown_samples, with_bands
from dpl_core.data.formats.decoding import read_raster
from dpl_core.data.formats.raster import Raster

MIN_SIDE = 32


def read_image(path: Path, bands: Bands = None) -> np.ndarray:
    """Gives [H, W, 3] as a viewer shows it: uint8, uint16, or float32 with NaN where there is no data."""
    return image_of(read_raster(path, pages_are_bands=bool(bands)), bands)


def image_of(raster: Raster, bands: Bands) -> np.ndarray:
    return as_rgb(shown_samples(with_bands(raster, bands)))


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Repeats grey and drops alpha. 8-bit data that was merely saved at 16 bits goes back to 8."""
    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if pixels.dtype == np.uint16 and not (pixels % 257).any():
        return (pixels // 257).astype(np.uint8)
    return pixels


def to_unit_range(pixels: np.ndarray, white_level: int | None) -> np.ndarray:
    """Returns float32 with white at 1. Samples above the white level are kept, not clipped."""
    if pixels.dtype == np.uint8:
        return pixels.astype(np.float32) / 255
    return pixels.astype(np.float32) / (white_level or 65535)


def size_of(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def working_size(
    own: tuple[int, int], size: tuple[int, int] | None, stretch: bool = False
) -> tuple[int, int]:
    """Scales `own` to the area of `size`, in its own proportions unless stretched. None keeps `own`."""
    if size and stretch:
        return size
    scale = math.sqrt(math.prod(size) / math.prod(own)) if size else 1
    return max(MIN_SIDE, math.floor(own[0] * scale + 0.5)), max(MIN_SIDE, math.floor(own[1] * scale + 0.5))


def resize_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes by antialiased bilinear interpolation, as the exported ONNX graph also does."""
    if size_of(pixels) == size:
        return pixels
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    planes = (Image.fromarray(pixels[..., channel].astype(np.float32)) for channel in range(3))
    resized = [np.asarray(plane.resize(size, Image.Resampling.BILINEAR)) for plane in planes]
    return np.rint(np.dstack(resized)).astype(np.uint16)


def resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if size_of(labels) == size:
        return labels
    return np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))


def write_png(path: Path, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(path, format="PNG", compress_level=1)
