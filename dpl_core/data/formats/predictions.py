"""Writes the masks of `dpl predict`, and marks them so that they are never taken for a user's images."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dpl_core.data.formats.decoding import PILLOW_FORMATS, as_file_errors, content_digest, read_raster
from dpl_core.data.formats.georeference import as_extratags, geo_tags, without_data
from dpl_core.data.formats.listing import Listing, extension
from dpl_core.data.formats.problems import FileError
from dpl_core.data.formats.raster import as_stored, upright
from dpl_core.data.formats.threads import in_threads
from dpl_core.errors import InputError
from dpl_core.limits import IGNORE
from dpl_core.store.downloads import on_disk
from dpl_core.store.files import replacing

SIGNATURE = "dpl predict"
GDAL_NODATA = 42113


def write_mask(png: Path, labels: np.ndarray, image: Path) -> None:
    """Writes an image's predicted classes. The PNG comes last, so once it exists the image is done.

    A georeferenced image also gets a GeoTIFF beside the PNG. In both, its nodata pixels are 255.
    """
    try:
        raster = read_raster(image, pages_are_bands=True) if (tags := geo_tags(image)) else None
    except FileError as error:
        raise InputError(error.explain(image)) from None
    if raster:
        # Map coordinates refer to the stored pixels, whatever EXIF says.
        stored = np.where(without_data(raster), np.uint8(IGNORE), as_stored(labels, raster.orientation))
        labels = upright(stored, raster.orientation)
        with replacing(png.with_suffix(".tif")) as draft:
            tifffile.imwrite(
                draft,
                stored,
                photometric="minisblack",
                compression="zlib",
                software=SIGNATURE,
                description=content_digest(stored).hex(),
                metadata=None,
                extratags=[*as_extratags(tags), (GDAL_NODATA, "s", 0, str(IGNORE), True)],
            )
    with replacing(png) as draft:
        write_prediction(draft, labels)


def mask_files(png: Path, image: Path) -> list[Path]:
    """Lists the files that `write_mask` would write for this image."""
    with suppress(FileError):
        if geo_tags(image):
            return [png.with_suffix(".tif"), png]
    return [png]


def write_prediction(path: Path, pixels: np.ndarray) -> None:
    signature = PngInfo()
    signature.add_text("Software", SIGNATURE)
    signature.add_text("Digest", content_digest(pixels).hex())
    Image.fromarray(pixels).save(path, pnginfo=signature, compress_level=3)


def is_prediction(path: Path, *, unedited: bool = False) -> bool:
    """`unedited` also compares the pixels, since editors keep the signature of a corrected mask."""
    with suppress(FileError), as_file_errors(path):
        if extension(path.name) == ".tif":
            with tifffile.TiffFile(on_disk(path), _multifile=False) as tiff:
                page = tiff.pages.first
                is_ours = page.software == SIGNATURE
                return is_ours and (not unedited or page.description == content_digest(page.asarray()).hex())
        with Image.open(on_disk(path), formats=PILLOW_FORMATS) as file:
            if unedited and (digest := file.info.get("Digest")):
                return digest == content_digest(np.asarray(file)).hex()
            return file.info.get("Software") == SIGNATURE
    return False


def without_predictions(images: Listing) -> Listing:
    def is_image(name: str) -> bool:
        return extension(name) not in (".png", ".tif") or not is_prediction(images.folder / name)

    names = [
        name for name, kept in zip(images.names, in_threads(is_image, images.names), strict=True) if kept
    ]
    if images.names and not names:
        raise InputError(f"{images.folder} holds only what `dpl predict` wrote; name the images themselves")
    return Listing(images.folder, names)


def without_geotiff_twins(masks: Listing) -> Listing:
    """Keeps the PNG of a prediction that also has a GeoTIFF, unless that was edited since."""
    names = set(masks.names)
    twins = [name for name in names if name.endswith(".tif") and f"{name.removesuffix('.tif')}.png" in names]
    names -= {name for name in twins if is_prediction(masks.folder / name, unedited=True)}
    return Listing(masks.folder, sorted(names))
