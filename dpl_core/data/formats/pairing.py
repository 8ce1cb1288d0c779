"""Pairs images with masks by their relative paths."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, product, takewhile
from pathlib import Path
from typing import NamedTuple

from dpl_core.data.formats.listing import Listing, extension
from dpl_core.data.formats.problems import Fault, Faults, FileError

# Words that say what a file is, and not which one it is.
_ROLE_WORDS = re.compile(
    r"(im|img|image|photo|pic|picture|raw|rgb|orig|original|input|sat"
    r"|mask|msk|label|lbl|lab|seg|segmentation|gt|ground|truth|groundtruth|ann|anno|annotation|target"
    r"|jpe?g|png|tiff?|ome)s?"
)
_CHANNEL_NUMBER = re.compile(r"_000\d$")  # nnU-Net adds it to images alone.

Groups = dict[str, list[str]]  # File names, by what they have in common.


class Origin(NamedTuple):
    """Where one image's labels are. Without files, the image is all background."""

    files: tuple[str, ...] = ()  # Relative to the labels' folder.
    entry: str = ""  # What the files call the image, if reading them needs that.


class Matches(NamedTuple):
    origins: dict[
        str, Origin
    ]  # The key is the image's name. Images that were reported as faulty are left out.
    notes: Sequence[str] = ()


class _Pairing(NamedTuple):
    pairs: list[tuple[str, str]]  # An image without a mask has an empty name beside it.
    errors: list[tuple[Path, FileError]]
    matches: int  # The number of images that found a mask, including ambiguous ones.


def pair_by_name(images: Listing, masks: Listing, faults: Faults) -> Matches:
    """Gives each image the one file of its name. Whatever is ambiguous, or has no image, goes to `faults`."""
    images_by_stem, masks_by_stem = by_stem(images.names), by_stem(masks.names)
    owners = _owners(images_by_stem.keys(), masks_by_stem.keys())
    if not owners:
        images_by_stem = _without_shared_suffix(images_by_stem)
        owners = _owners(images_by_stem.keys(), masks_by_stem.keys())
    found = _assign(images.folder, images_by_stem, masks.folder, masks_by_stem, owners)

    if found.errors or not all(mask for _, mask in found.pairs):
        image_groups, mask_groups = _by_words(images.names, masks.names)
        owners = {key: key for key in mask_groups if key in image_groups}
        looser = _assign(images.folder, image_groups, masks.folder, mask_groups, owners)
        if looser.matches > found.matches and set(looser.pairs) >= {each for each in found.pairs if each[1]}:
            found = looser
    for path, error in found.errors:
        faults.add(path, error)
    return Matches({image: Origin((mask,) if mask else ()) for image, mask in found.pairs})


def _assign(
    image_folder: Path, images: Groups, mask_folder: Path, masks: Groups, owners: dict[str, str]
) -> _Pairing:
    pairs, errors = [], []
    masks_of: Groups = defaultdict(list)
    for key, names in masks.items():
        if key in owners:
            masks_of[owners[key]] += names
        else:
            errors.append((mask_folder / names[0], FileError(Fault.NO_IMAGE)))

    for key, (name, *twins) in images.items():
        found = masks_of.get(key, [])
        if twins:
            errors.append((image_folder / name, FileError(Fault.SAME_NAME, ", ".join(twins))))
        elif len(found) > 1:
            errors.append((image_folder / name, FileError(Fault.SEVERAL_MASKS, ", ".join(found[:5]))))
        else:
            pairs.append((name, found[0] if found else ""))
    return _Pairing(pairs, errors, len(masks_of))


def stem_of(name: str) -> str:
    # macOS stores é as two characters, and other systems as one.
    return unicodedata.normalize("NFC", name[: len(name) - len(extension(name))])


def by_stem(names: list[str]) -> Groups:
    return _grouped(names, map(stem_of, names))


def splits(stem: str) -> Iterator[tuple[str, str]]:
    """Yields each way to read a stem as a name and a suffix, shortest suffix first."""
    yield stem, ""
    for separator in reversed(list(re.finditer(r"[_.-](?=[^/]+$)", stem))):
        yield stem[: separator.start()], stem[separator.start() :]


def _owners(images: Collection[str], masks: Collection[str]) -> dict[str, str]:
    """Maps each mask's stem to the stem of its image."""
    uses = Counter(suffix for mask in masks for name, suffix in splits(mask) if name in images)
    owners = {}
    for mask in masks:
        # The set's usual suffix decides whether `a_L` is the mask of `a` or of `a_L`.
        readings = [(name, suffix) for name, suffix in splits(mask) if name in images]
        name, suffix = max(readings, key=lambda reading: uses[reading[1]], default=("", ""))
        # `a_2` or `a_2_mask` more likely belongs to a missing image `a_2`, unless that suffix is the rule.
        numbered = re.match(r"[_.-]\d+($|[_.-])", suffix) and 2 * uses[suffix] <= len(images)
        if name and not numbered:
            owners[mask] = name
    return owners


def _without_shared_suffix(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Drops a suffix that all images share, so that `17_sat.jpg` can pair with `17_mask.png`."""
    suffixes = {match[0] if (match := re.search(r"[_.-][^\W\d_][^/_.-]*$", stem)) else "" for stem in groups}
    if len(suffixes) != 1:
        return groups
    return {stem.removesuffix(next(iter(suffixes))): names for stem, names in groups.items()}


def _by_words(images: list[str], masks: list[str]) -> tuple[Groups, Groups]:
    """Groups names by their words and numbers, so that `Image_07` meets `mask-7`.

    Other words that all names of a side share are dropped from that side only: `train_1` is not `test_1`.
    """
    stems = [stem_of(name) for name in images]
    image_forms = [[_words(stem) for stem in stems]]
    if all(map(_CHANNEL_NUMBER.search, stems)):
        image_forms.append([_words(_CHANNEL_NUMBER.sub("", stem)) for stem in stems])
    mask_words = [_words(stem_of(name)) for name in masks]
    readings = chain(
        ((shorter, mask_words) for form in image_forms for shorter in _shortened(form)),
        ((form, shorter) for form in image_forms for shorter in _shortened(mask_words)),
    )
    image_keys, mask_keys = max(readings, key=lambda sides: len(set(sides[0]) & set(sides[1])))
    return _grouped(images, map(" ".join, image_keys)), _grouped(masks, map(" ".join, mask_keys))


def _words(stem: str) -> tuple[str, ...]:
    words = re.findall(r"\d+|[^\d\s/_.()-]+", stem.casefold())
    return tuple(
        str(int(word)) if word.isdecimal() else word for word in words if not _ROLE_WORDS.fullmatch(word)
    )


def _shortened(names: list[tuple[str, ...]]) -> Iterator[list[tuple[str, ...]]]:
    """Yields the names as they are, and then without words that they all start or end with."""

    def shared(rows: Iterable[tuple[str, ...]]) -> int:
        columns = zip(*rows, strict=False)
        return len(list(takewhile(lambda words: len(set(words)) == 1 and not words[0].isdecimal(), columns)))

    for start, end in product(range(shared(names) + 1), range(shared(name[::-1] for name in names) + 1)):
        shorter = [name[start : len(name) - end] for name in names]
        if not (start or end) or all(shorter):
            yield shorter


def _grouped(names: list[str], keys: Iterable[str]) -> Groups:
    groups = defaultdict(list)
    for name, key in zip(names, keys, strict=True):
        groups[key].append(name)
    return groups
