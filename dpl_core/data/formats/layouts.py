"""Says where each known layout of data set keeps its images, masks and class table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dpl_core.data.formats.listing import Listing, Roots, is_accessible, require_inside, require_present
from dpl_core.data.formats.pairing import stem_of
from dpl_core.disk import exists, is_dir, is_file, matching
from dpl_core.errors import PATH_ERRORS, InputError
from dpl_core.spec.data import Data


@dataclass(frozen=True)
class Places:
    images: Path
    labels: Path | None
    table: Path | None = None
    channel: int | None = None
    split_list: Path | None = None
    mask_suffix: str | None = None  # Files with this ending are masks, and are never listed as images.


def locate(data: Data, roots: Roots) -> Places:
    if data.layout is None or data.root is None:
        assert data.images
        return Places(data.images, data.labels, data.table, data.channel)
    for splits in ("leftImg8bit", "ImageSets/Segmentation"):  # Messages list these folders' contents.
        require_inside(data.root / splits, roots)
    places = _LAYOUTS[data.layout](data.root, data.split)
    return replace(
        places,
        images=data.images or places.images,
        labels=data.labels or places.labels,
        table=data.table or places.table,
        channel=places.channel if data.channel is None else data.channel,
    )


def in_split(
    places: Places, images: Listing, masks: Listing | None, roots: Roots
) -> tuple[Listing, Listing | None]:
    """Keeps only those images and label files that belong to the split."""
    if masks:
        images = _without(images, masks)
    if places.mask_suffix:
        names = [name for name in images.names if not name.lower().endswith(places.mask_suffix)]
        images = Listing(images.folder, names)
    if places.split_list:
        stems = _read_split(places.split_list, roots)
        images = _only(images, stems)
        masks = masks and _only(masks, stems)
        if missing := stems - {stem_of(name) for name in images.names}:
            raise InputError(
                f"{places.split_list} lists {len(missing):,} images that {images.folder} lacks, "
                f"such as '{min(missing)}'; add them, or take them off the list"
            )
    return images, masks


def _without(images: Listing, masks: Listing) -> Listing:
    """Removes the masks from the images, since they may lie in or below the images' folder."""
    if not (rest := images.without(masks)).names:
        raise InputError(
            f"'images' and 'labels' find the same files in {images.folder}; "
            "tell the masks apart with a glob, such as '*_mask.png'"
        )
    return rest


def _only(listing: Listing, stems: set[str]) -> Listing:
    return Listing(listing.folder, [name for name in listing.names if stem_of(name) in stems])


def _read_split(path: Path, roots: Roots) -> set[str]:
    require_present(path, roots)
    require_inside(path, roots)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (*PATH_ERRORS, UnicodeError):
        raise InputError(f"{path} is not a UTF-8 list of names; save it as UTF-8") from None
    return {stem_of(f"{line.strip()}.png") for line in lines if line.strip()}


def _choose_split(wanted: str | None, found: list[Path], expected: Path) -> Path:
    splits = {path.stem if is_file(path) else path.name: path for path in sorted(found)}
    splits = {name: path for name, path in splits.items() if not name.startswith((".", "__"))}
    if not splits:
        raise InputError(f"found no {expected}; check 'layout', and that 'root' is the data set's top folder")
    matches = [
        path for name, path in splits.items() if wanted is None or wanted.casefold() == name.casefold()
    ]
    if len(matches) != 1:
        raise InputError(f"set 'split' to one of {', '.join(splits)}")
    return matches[0]


def _whole(places: Places, split: str | None) -> Places:
    if split:
        raise InputError("this layout has no splits; remove 'split'")
    return places


def _gta5(root: Path, split: str | None) -> Places:
    return _whole(Places(root / "images", root / "labels"), split)


def _synthia(root: Path, split: str | None) -> Places:
    return _whole(Places(root / "RGB", root / "GT" / "LABELS", channel=0), split)


def _cityscapes(root: Path, split: str | None) -> Places:
    found = [path for path in matching(root / "leftImg8bit", "*") if is_dir(path)]
    images = _choose_split(split, found, root / "leftImg8bit" / "<split>")
    return Places(images, root / "gtFine" / images.name / "**" / "*_gtFine_labelIds.png")


def _voc(root: Path, split: str | None) -> Places:
    """Locates Pascal VOC's layout, which CVAT's export of segmentation masks also follows."""
    lists = matching(root / "ImageSets/Segmentation", "*.txt")
    expected = root / "ImageSets" / "Segmentation" / "<split>.txt"
    table = root / "labelmap.txt"
    return Places(
        root / "JPEGImages",
        root / "SegmentationClass",
        table=table if exists(table) else None,
        split_list=_choose_split(split, lists, expected) if lists or split else None,
    )


def _cvat(root: Path, split: str | None) -> Places:
    return replace(_voc(root, split), table=root / "labelmap.txt")


def _roboflow(root: Path, split: str | None) -> Places:
    def folders_with(name: str) -> list[Path]:
        return [folder for folder in (*matching(root, "*"), root) if is_accessible(folder / name)]

    found = folders_with("_classes.csv")
    if not found and (coco := folders_with("_annotations.coco.json")):
        folder = _choose_split(split, coco, root)
        return Places(folder, folder / "_annotations.coco.json")
    folder = _choose_split(split, found, root / "<split>" / "_classes.csv")
    return Places(folder, folder / "*_mask.png", table=folder / "_classes.csv", mask_suffix="_mask.png")


_LAYOUTS: dict[str, Callable[[Path, str | None], Places]] = {
    "gta5": _gta5,
    "synthia": _synthia,
    "cityscapes": _cityscapes,
    "voc": _voc,
    "cvat": _cvat,
    "roboflow": _roboflow,
}
