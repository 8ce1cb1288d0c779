"""Turns an image file's bands into the grey or colour samples that the networks are given."""

from dataclasses import replace

import numpy as np

from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.raster import Raster, upright

Bands = tuple[int, ...] | None  # The one or three bands to read. None reads an image as a viewer shows it.


def pick_bands(pixels: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    """Gives these bands of an [H, W] or [H, W, C] array, in this order."""
    pixels = np.atleast_3d(pixels)
    if max(bands) >= pixels.shape[2]:
        raise FileError(Fault.NO_BAND, f"it has {pixels.shape[2]}, and 'bands' is {list(bands)}")
    return pixels[..., list(bands)]


def with_bands(raster: Raster, bands: Bands) -> Raster:
    """Keeps only these bands. They are counted as the file has them, with its alpha."""
    if bands is None:
        return raster
    picked = pick_bands(_all_bands(raster), bands)
    highest = raster.highest if raster.palette is None else 255
    return replace(raster, bands=picked, highest=highest, alpha=None, palette=None)


def _all_bands(raster: Raster) -> np.ndarray:
    if raster.palette is not None:
        return raster.palette[raster.bands[..., 0]]
    if raster.alpha is None:
        return raster.bands
    return np.insert(raster.bands, min(raster.alpha_place, raster.bands.shape[2]), raster.alpha, axis=2)


def shown_samples(raster: Raster) -> np.ndarray:
    """Gives [H, W, 1] or [H, W, 3] as a viewer shows it: uint8, uint16, or float32 with NaN for no data."""
    count = raster.bands.shape[2]
    if count == 2 or (count > 3 and not raster.is_rgb):
        raise FileError(Fault.BANDS, f"{count} bands")
    samples = raster.bands[..., :3]
    if raster.palette is not None:
        samples = raster.palette[samples[..., 0]]
    elif samples.dtype == np.uint8:
        samples = _inverted(samples, raster)
        if raster.highest < 255:
            samples = np.rint(samples * (255 / raster.highest)).astype(np.uint8)
    else:
        samples = _deep(_inverted(samples, raster), raster)
    return upright(samples, raster.orientation)


def drops_bands(raster: Raster, bands: Bands = None) -> bool:
    """Whether a band with data is left out."""
    if bands is None:
        return raster.bands.shape[2] > 3 or alpha_holds_data(raster)
    count = 3 if raster.palette is not None else raster.bands.shape[2] + (raster.alpha is not None)
    unused = set(range(count)) - set(bands)
    if raster.alpha is not None and not alpha_holds_data(raster):
        unused.discard(raster.alpha_place)
    return bool(unused)


def alpha_holds_data(raster: Raster) -> bool:
    """Whether alpha is no transparency: GDAL and tifffile tag any fourth band as alpha, also infrared."""
    alpha = raster.alpha
    return alpha is not None and bool(((alpha > 0) & (alpha < alpha.max())).mean() > 0.5)


def _inverted(samples: np.ndarray, raster: Raster) -> np.ndarray:
    if not raster.white_is_zero:
        return samples
    white = {"u": raster.highest, "i": -1, "f": 1}[samples.dtype.kind]
    return white - samples


def _deep(samples: np.ndarray, raster: Raster) -> np.ndarray:
    missing = raster.is_nodata()[..., :3]
    if raster.valid is not None:
        missing |= ~raster.valid[..., None]
    if samples.dtype.kind != "f" and not missing.any() and samples.min() >= 0 and samples.max() <= 65535:
        return samples.astype(np.uint16)
    with np.errstate(over="ignore"):  # float64's lowest value is a usual nodata.
        samples = samples.astype(np.float32)
    samples[missing] = np.nan
    return samples
