"""Finds where on the earth an image lies, and says it in the tags of a GeoTIFF."""

import re
from contextlib import suppress
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile

from dpl_core.data.formats.bands import alpha_holds_data
from dpl_core.data.formats.decoding import as_file_errors
from dpl_core.data.formats.listing import Listing, Roots, extension, require_inside
from dpl_core.data.formats.raster import Raster
from dpl_core.disk import is_file
from dpl_core.limits import MAX_DOCUMENT_BYTES
from dpl_core.store.downloads import on_disk

Tags = dict[int, Any]  # The key is the tag's number.

SCALE, TIEPOINTS, TRANSFORMATION, RPC = 33550, 33922, 34264, 50844
KEYS, KEY_NUMBERS, KEY_TEXTS = 34735, 34736, 34737
_PLACE, _SYSTEM = (SCALE, TIEPOINTS, TRANSFORMATION, RPC), (KEYS, KEY_NUMBERS, KEY_TEXTS)
_WKT = re.compile(r"(PROJ|GEOG|GEOD|COMPD_|COMPOUND|BOUND|LOCAL_)CR?S\[.{1,30000}\]", re.DOTALL)


def geo_tags(image: Path) -> Tags:
    """Returns the tags that put a TIFF where the image lies, or none if it does not say. No pixel is decoded.

    As in GDAL, a `.aux.xml` file comes before the image's own tags, and those before a world file.
    """
    own, auxiliary = _own_tags(image), _beside(image, f"{image.suffix}.aux.xml")
    place = _transformation(_element(auxiliary, "GeoTransform")) or _among(own, _PLACE) or _world_file(image)
    if not place:
        return {}
    system = _system(_element(auxiliary, "SRS")) or _among(own, _SYSTEM) or _system(_beside(image, ".prj"))
    return place | system


def require_sidecars_inside(images: Listing, roots: Roots) -> None:
    """Refuses a world file, `.prj` or `.aux.xml` beside the images that links out of the data roots."""
    for folder in {(images.folder / name).parent for name in images.names} if roots is not None else ():
        for path in folder.iterdir():
            if extension(path.name).endswith(("w", ".wld", ".prj", ".xml")):
                require_inside(path, roots)


def as_extratags(tags: Tags) -> list[tuple[int, str, int, Any, bool]]:
    """Spells tags as tifffile's writer takes them."""
    return [
        (code, "s", 0, value.encode() if isinstance(value, str) else value, True)
        if code == KEY_TEXTS
        else (code, "H" if code == KEYS else "d", np.size(value), np.ravel(value).tolist(), True)
        for code, value in tags.items()
    ]


def without_data(raster: Raster) -> np.ndarray:
    """Marks the stored pixels that are nodata in every band, masked or wholly transparent, as [H, W]."""
    missing = (raster.is_nodata() | np.isnan(raster.bands)).all(axis=2)
    if raster.valid is not None:
        missing |= ~raster.valid
    if raster.alpha is not None and raster.alpha.any() and not alpha_holds_data(raster):
        missing |= raster.alpha == 0
    return missing


def _own_tags(image: Path) -> Tags:
    if extension(image.name) not in (".tif", ".tiff"):
        return {}
    with as_file_errors(image), on_disk(image).open("rb") as stream:
        if stream.read(2) not in (b"II", b"MM"):
            return {}
        stream.seek(0)
        with TiffFile(stream, _multifile=False) as file:
            tags = file.pages.first.tags
            return {code: tags[code].value for code in (*_PLACE, *_SYSTEM) if code in tags}


def _among(tags: Tags, codes: tuple[int, ...]) -> Tags:
    return {code: tags[code] for code in codes if code in tags}


def _beside(image: Path, *suffixes: str) -> str:
    """Returns the text of the first file that has the image's stem and one of these suffixes."""
    for suffix in suffixes:
        for path in (image.with_name(image.stem + each) for each in (suffix, suffix.lower(), suffix.upper())):
            with as_file_errors(path):
                if is_file(path) and path.stat().st_size <= MAX_DOCUMENT_BYTES:
                    return path.read_bytes().decode("utf-8-sig", errors="replace")
    return ""


def _element(xml: str, name: str) -> str:
    found = re.search(rf"<{name}\b[^<>]*>([^<]*)<", xml)
    return unescape(found[1]) if found else ""


def _world_file(image: Path) -> Tags:
    kind = image.suffix[1:]
    with suppress(ValueError):
        text = _beside(image, f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld")
        a, d, b, e, x, y = map(float, text.replace(",", ".").split())
        # A world file locates the first pixel's centre, and the tag its corner.
        return _matrix(x - (a + b) / 2, a, b, y - (d + e) / 2, d, e)
    return {}


def _transformation(numbers: str) -> Tags:
    with suppress(ValueError):
        x, a, b, y, d, e = map(float, numbers.split(","))
        return _matrix(x, a, b, y, d, e)
    return {}


def _matrix(x: float, a: float, b: float, y: float, d: float, e: float) -> Tags:
    """Puts the corner of the pixel at (column, row) at x + a column + b row, y + d column + e row."""
    return {TRANSFORMATION: (a, b, 0, x, d, e, 0, y, 0, 0, 0, 0, 0, 0, 0, 1)}


def _system(wkt: str) -> Tags:
    """Stores a coordinate system's text in the citation key, where GDAL and ArcGIS look for it."""
    if not _WKT.fullmatch(wkt := wkt.strip()):
        return {}
    text = f"ESRI PE String = {wkt}|".encode("ascii", errors="replace")
    user_defined_model, pixels_are_areas = (1024, 0, 1, 32767), (1025, 0, 1, 1)
    citation = (3073, KEY_TEXTS, len(text), 0)
    return {KEYS: (1, 1, 0, 3, *user_defined_model, *pixels_are_areas, *citation), KEY_TEXTS: text}
