"""Reads the one picture that a TIFF holds, whatever its layout, compression and sample type."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.raster import Raster, converted_to_rgb, is_lossy_webp, known_orientation
from dpl_core.limits import MAX_PIXELS

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_SAMPLES = 6 * MAX_PIXELS

_BAND_AXES = "CS"  # tifffile's names for channels on pages of their own, and for samples within a page.
_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_COLOUR_SPACES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "overview")

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # The check reports faulty files itself.


def read_tiff(path: Path, pages_are_bands: bool = False) -> Raster:
    """`pages_are_bands` accepts a few pages of one size, if the file does not call them depths or times."""
    # OME and Micro-Manager metadata can name other files, which may lie outside the data roots.
    with TiffFile(path, _multifile=False, is_mmstack=False, is_ndtiff=False) as file:
        series = _main_series(file.series)
        page = series.keyframe
        bands, alpha, alpha_place = _split_alpha(_samples(series, pages_are_bands), page)
        space = page.photometric
        if space not in _PLAIN and not (space == PHOTOMETRIC.YCBCR and _decodes_to_rgb(page)):
            bands = _to_rgb(bands, page)
        nodata = page.tags.valueof("GDAL_NODATA")
        return Raster(
            bands,
            highest=2 ** int(np.max(page.bitspersample)) - 1,
            is_rgb=space == PHOTOMETRIC.RGB or space not in _PLAIN,
            alpha=alpha,
            alpha_place=alpha_place,
            palette=_palette(page) if bands.shape[2] == 1 else None,
            orientation=known_orientation(page.tags.valueof("Orientation")),
            lossy=_lossy(page),
            white_is_zero=_saved_from(file, page) if space == PHOTOMETRIC.MINISWHITE else None,
            nodata=float(nodata.replace(",", ".")) if nodata else None,
            valid=_valid(file, bands.shape[:2]),
        )


def _main_series(found: Sequence[TiffPageSeries]) -> TiffPageSeries:
    """Passes over overviews, thumbnails and mask pages, and refuses a second picture."""
    pictures = [series for series in found if not series.keyframe.is_mask]
    if not pictures:
        raise FileError(Fault.UNREADABLE, "it holds no picture, or is cut short")
    main = max(pictures, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)
    width, height = main.keyframe.imagewidth, main.keyframe.imagelength
    for other in pictures:
        page = other.keyframe
        is_small = 2 * page.imagewidth <= width + 1 and 2 * page.imagelength <= height + 1
        if other is not main and not (page.is_reduced or is_small or other.name.lower() in _SLIDE_EXTRAS):
            raise FileError(Fault.FRAMES)
    return main


def _samples(series: TiffPageSeries, pages_are_bands: bool) -> np.ndarray:
    """Decodes to [H, W, C], once the header has shown one whole picture within the limits."""
    page, axes, shape = series.keyframe, series.axes, series.shape
    if pages_are_bands and axes in ("QYX", "IYX") and shape[0] < min(shape[1:]):
        axes = "CYX"
    if any(size > 1 and axis not in f"YX{_BAND_AXES}" for axis, size in zip(axes, shape, strict=True)):
        raise FileError(Fault.FRAMES, f"its shape is {'x'.join(map(str, shape))}")
    if page.imagewidth * page.imagelength > MAX_PIXELS or math.prod(shape) > MAX_SAMPLES:
        raise FileError(Fault.TOO_LARGE, "x".join(map(str, shape)))
    if page.dtype is None or page.dtype.kind not in "buif":
        raise FileError(Fault.UNREADABLE, "its samples are not real numbers")
    for part in series.pages:  # tifffile would fill in what is missing.
        ends = map(sum, zip(part.dataoffsets, part.databytecounts, strict=True)) if part else [math.inf]
        if max(ends) > page.parent.filehandle.size:
            raise FileError(Fault.UNREADABLE, "it is cut short")
    samples = series.asarray(maxworkers=1).reshape(shape)
    samples = np.moveaxis(samples, (axes.index("Y"), axes.index("X")), (0, 1))
    samples = samples.reshape(*samples.shape[:2], -1)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _split_alpha(samples: np.ndarray, page: TiffPage) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Returns the other bands, alpha, and the place that alpha had among them."""
    kinds = page.extrasamples
    found = [place for place, kind in enumerate(kinds) if kind != EXTRASAMPLE.UNSPECIFIED]
    if not kinds and page.photometric == PHOTOMETRIC.RGB and samples.shape[2] == 4:
        return samples[..., :3], samples[..., 3], 3  # OpenCV leaves its alpha untagged.
    if not found or samples.shape[2] != page.samplesperpixel:
        return samples, None, 0
    place = samples.shape[2] - len(kinds) + found[0]
    bands, alpha = np.delete(samples, place, axis=2), samples[..., place]
    if kinds[found[0]] == EXTRASAMPLE.ASSOCALPHA and samples.dtype == np.uint8:
        straight = bands.astype(np.uint16) * 255 // np.maximum(alpha, 1)[..., None]
        bands = (straight.clip(max=255) * (alpha > 0)[..., None]).astype(np.uint8)
    return bands, alpha, place


def _decodes_to_rgb(page: TiffPage) -> bool:
    return page.compression in _JPEG and page.planarconfig == 1


def _to_rgb(bands: np.ndarray, page: TiffPage) -> np.ndarray:
    mode = _COLOUR_SPACES.get(PHOTOMETRIC(page.photometric))
    if mode is None or page.bitspersample not in (8, 16):
        raise FileError(Fault.UNREADABLE, f"its colour space is {PHOTOMETRIC(page.photometric).name}")
    colours = bands[..., : 4 if mode == "CMYK" else 3] >> (page.bitspersample - 8)
    if mode == "YCbCr":  # Pillow's conversion rounds down, where libtiff's rounds to the nearest.
        return (
            np.rint((colours - np.array([0, 128, 128], np.float32)) @ _YCBCR_TO_RGB)
            .clip(0, 255)
            .astype(np.uint8)
        )
    return converted_to_rgb(colours.astype(np.uint8), mode)


def _palette(page: TiffPage) -> np.ndarray | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    if page.colormap.shape != (3, 2**page.bitspersample):
        raise FileError(Fault.UNREADABLE, "its palette is damaged")
    colours = page.colormap.T  # TIFF asks for 16 bits, but some programs write 8.
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def _lossy(page: TiffPage) -> str:
    if page.compression == COMPRESSION.WEBP:
        page.parent.filehandle.seek(page.dataoffsets[0])
        return "lossy WebP" * is_lossy_webp(page.parent.filehandle.read(page.databytecounts[0]))
    return "JPEG" * (page.compression in _JPEG)


def _saved_from(file: TiffFile, page: TiffPage) -> Literal["array", "picture", "unknown"]:
    """Tells if a white-is-zero file holds an array as it was, or a picture whose bits were flipped."""
    if file.is_shaped or file.is_imagej or file.is_ome or page.software.startswith("tifffile"):
        return "array"
    return "picture" if page.compression in _FAX else "unknown"


def _valid(file: TiffFile, size: tuple[int, ...]) -> np.ndarray | None:
    pages = (series.keyframe for series in file.series)
    return next((page.asarray() > 0 for page in pages if page.is_mask and page.shape == size), None)
