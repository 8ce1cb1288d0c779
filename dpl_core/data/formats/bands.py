"""Turns an image file's bands into the grey or colour samples that the networks are given."""

import numpy as np

from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.raster import Raster, upright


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


def drops_bands(raster: Raster) -> bool:
    """Whether a band with data is left out. GDAL and tifffile tag a fourth band as alpha, also infrared."""
    if raster.bands.shape[2] > 3:
        return True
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
