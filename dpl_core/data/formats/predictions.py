"""Marks the PNGs that `dpl predict` writes, so that they are never taken for a user's images."""

from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dpl_core.data.formats.decoding import PILLOW_FORMATS, as_file_errors, content_digest
from dpl_core.data.formats.listing import Listing, extension
from dpl_core.data.formats.problems import FileError
from dpl_core.errors import InputError

SIGNATURE = "dpl predict"


def write_prediction(path: Path, pixels: np.ndarray) -> None:
    signature = PngInfo()
    signature.add_text("Software", SIGNATURE)
    signature.add_text("Digest", content_digest(pixels).hex())
    Image.fromarray(pixels).save(path, pnginfo=signature, compress_level=3)


def is_prediction(path: Path, *, unedited: bool = False) -> bool:
    """`unedited` also compares the pixels, since editors keep the signature of a corrected mask."""
    try:
        with as_file_errors(path), Image.open(path, formats=PILLOW_FORMATS) as file:
            if unedited and (digest := file.info.get("Digest")):
                return digest == content_digest(np.asarray(file)).hex()
            return file.info.get("Software") == SIGNATURE
    except FileError:
        return False


def without_predictions(images: Listing) -> Listing:
    names = [
        name for name in images.names if extension(name) != ".png" or not is_prediction(images.folder / name)
    ]
    if images.names and not names:
        raise InputError(f"{images.folder} holds only what `dpl predict` wrote; name the images themselves")
    return Listing(images.folder, names)
