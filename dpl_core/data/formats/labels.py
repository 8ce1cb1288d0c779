"""The formats that labels can have. A new format is a module of functions, and a line in `FORMATS`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dpl_core.data.formats import class_masks, coco, cvat, labelme, yolo
from dpl_core.data.formats.annotations import content_of
from dpl_core.data.formats.listing import Listing, Roots, extension, require_inside, with_pictures
from dpl_core.data.formats.masks import Legend, Mask, read_mask
from dpl_core.data.formats.pairing import Matches, Origin, by_stem, pair_by_name, stem_of
from dpl_core.data.formats.problems import Faults, FileError
from dpl_core.data.formats.shapes import Size, paint
from dpl_core.errors import InputError


@dataclass(frozen=True)
class LabelFormat:
    # Says where each image's labels are. What is ambiguous, or has no image, goes to the faults.
    pair: Callable[[Listing, Listing, Faults], Matches]
    # Reads an image's mask from under the labels' folder, given the image's size. It may raise `FileError`.
    read: Callable[[Path, Origin, Size, Legend], Mask]
    # A format of annotations has an extension, and tells its own files from others by their content.
    extension: str = ""
    recognises: Callable[[bytes], bool] = lambda content: False
    # Gives the label of each id, if the files say that themselves.
    label_names: Callable[[Listing], dict[str, str]] = lambda files: {}
    is_shown: bool = False  # Whether its tools always draw on an image as a viewer shows it.

    def mask(
        self, folder: Path, origin: Origin, shown: Size, legend: Legend, orientation: int | None = None
    ) -> Mask:
        """Reads the mask of an image of this size. An EXIF `orientation` replaces the mask's own."""
        size = (shown[1], shown[0]) if orientation and orientation > 4 else shown
        mask = self.read(folder, origin, size, legend) if origin.files else paint([], size, legend)
        return replace(mask, orientation=orientation) if orientation else mask


def _read_picture(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    return read_mask(folder / origin.files[0], legend)


# Manifests record these names. Where a folder holds annotations in several formats, the first is read.
FORMATS = {
    "masks": LabelFormat(pair_by_name, _read_picture),
    "class masks": LabelFormat(class_masks.pair, class_masks.read),
    "COCO": LabelFormat(coco.pair, coco.read, ".json", coco.recognises, coco.label_names),
    "CVAT": LabelFormat(cvat.pair, cvat.read, ".xml", cvat.recognises),
    "labelme": LabelFormat(pair_by_name, labelme.read, ".json", labelme.recognises, is_shown=True),
    "YOLO": LabelFormat(pair_by_name, yolo.read, ".txt", yolo.recognises, is_shown=True),
}

# Formats that are not read, by words that their files hold.
_FOREIGN = {
    (b'"segments_info"',): "COCO's panoptic format",
    (b'"image_id"', b'"score"'): "a list of COCO predictions",
    (b'"FeatureCollection"',): "GeoJSON",
    (b'"Feature"', b'"geometry"'): "GeoJSON",
    (b'"from_name"',): "Label Studio's JSON",
    (b'"original_width"',): "Label Studio's JSON",
    (b'"shape_attributes"',): "VIA's JSON",
    (b"region_shape_attributes",): "VIA's CSV",
    (b'"geometryType"',): "Supervisely's JSON",
    (b'"imgHeight"', b'"polygon"'): "Cityscapes' polygons",
    (b'"items"', b'"label_id"'): "Datumaro's JSON",
    (b"<annotations", b"<track "): "CVAT's format for video, with tracks",
    (b"<bndbox>",): "Pascal VOC's XML of boxes alone",
    (b"<annotation>", b"<polygon>"): "the XML of the LabelMe web tool",
}
_TEXTS = (".json", ".geojson", ".xml", ".csv", ".txt")
_MOST_EXAMINED = 20  # To name a format that is not read, so many files are enough.
_READ = "mask pictures, COCO JSON, 'CVAT for images' XML, YOLO polygons or labelme JSON"


def find_labels(path: Path, found: Listing, images: Listing, roots: Roots) -> tuple[str, Listing]:
    """Returns the format of the labels that were `found` at `path`, and their files.

    Annotation files are meant if there are no pictures, or if those are the images themselves.
    """
    if found.names and images.without(found).names:
        return "masks", found
    texts = list(filter(may_hold_labels, found.others))
    for name in texts:
        require_inside(found.folder / name, roots)
    for title, each in FORMATS.items():
        if names := _files_of(each, found.folder, texts, images):
            return title, Listing(found.folder, names)

    for name in texts[:_MOST_EXAMINED]:
        content = _text(found.folder / name)
        for signs, foreign in _FOREIGN.items():
            if all(sign in content for sign in signs):
                raise InputError(f"{found.folder / name} is {foreign}, and is not read. Export {_READ}.")
    if found.others and not found.names:
        first = found.folder / (texts or found.others)[0]
        raise InputError(f"{first} is in no format of labels that is read. Give {_READ}, unpacked.")
    return "masks", with_pictures(found, path)


def may_hold_labels(name: str) -> bool:
    return extension(name) in _TEXTS


def _files_of(label_format: LabelFormat, folder: Path, texts: list[str], images: Listing) -> list[str]:
    """Returns the files of one format. One that has an image's name counts even if it is empty or damaged."""

    def is_recognised(name: str) -> bool:
        return label_format.recognises(_text(folder / name))

    names = [name for name in texts if extension(name) == label_format.extension]
    if not any(map(is_recognised, names)):
        return []
    stems = by_stem(images.names) if label_format.pair is pair_by_name else {}
    return [name for name in names if stem_of(name) in stems or is_recognised(name)]


def _text(path: Path) -> bytes:
    """Returns a file's bytes without the zeros of UTF-16, so that words can be sought in them."""
    with suppress(FileError):
        return content_of(path).replace(b"\0", b"")
    return b""
