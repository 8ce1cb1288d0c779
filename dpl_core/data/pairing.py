"""Pairing images with masks by their relative paths."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from dpl_core.data.listing import Listing, extension
from dpl_core.data.problems import Fault, Faults, FileError


def pair(images: Listing, masks: Listing, faults: Faults) -> list[tuple[str, str]]:
    """(image, mask) names. Whatever is unpaired or ambiguous goes to `faults`."""
    images_by_stem, masks_by_stem = by_stem(images.names), by_stem(masks.names)
    owners = _owners(images_by_stem.keys(), masks_by_stem.keys())
    if not owners:
        images_by_stem = _without_shared_suffix(images_by_stem)
        owners = _owners(images_by_stem.keys(), masks_by_stem.keys())

    masks_of: dict[str, list[str]] = defaultdict(list)
    for stem, names in masks_by_stem.items():
        if stem in owners:
            masks_of[owners[stem]] += names
        else:
            faults.add(masks.folder / names[0], FileError(Fault.NO_IMAGE))

    pairs = []
    for stem, (name, *twins) in images_by_stem.items():
        found = masks_of.get(stem, [])
        if twins:
            faults.add(images.folder / name, FileError(Fault.SAME_NAME, ", ".join(twins)))
        elif len(found) > 1:
            faults.add(images.folder / name, FileError(Fault.SEVERAL_MASKS, ", ".join(found[:5])))
        elif not found:
            faults.add(images.folder / name, FileError(Fault.NO_MASK))
        else:
            pairs.append((name, found[0]))
    return pairs


def stem_of(name: str) -> str:
    # macOS stores é as two characters, and other systems as one.
    return unicodedata.normalize("NFC", name[: len(name) - len(extension(name))])


def by_stem(names: list[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[stem_of(name)].append(name)
    return groups


def _splits(stem: str) -> Iterator[tuple[str, str]]:
    """Each way to read a stem as a name and a suffix, shortest suffix first."""
    yield stem, ""
    for separator in reversed(list(re.finditer(r"[_.-](?=[^/]+$)", stem))):
        yield stem[: separator.start()], stem[separator.start() :]


def _owners(images: Collection[str], masks: Collection[str]) -> dict[str, str]:
    """The image that each mask belongs to, by stem."""
    uses = Counter(suffix for mask in masks for name, suffix in _splits(mask) if name in images)
    owners = {}
    for mask in masks:
        # The set's usual suffix decides whether `a_L` is the mask of `a` or of `a_L`.
        readings = [(name, suffix) for name, suffix in _splits(mask) if name in images]
        name, suffix = max(readings, key=lambda reading: uses[reading[1]], default=("", ""))
        # `a_2` or `a_2_mask` more likely belongs to a missing image `a_2`, unless that suffix is the rule.
        numbered = re.match(r"[_.-]\d+($|[_.-])", suffix) and 2 * uses[suffix] <= len(images)
        if name and not numbered:
            owners[mask] = name
    return owners


def _without_shared_suffix(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """For sets that mark both sides, as in `17_sat.jpg` and `17_mask.png`."""
    suffixes = {match[0] if (match := re.search(r"[_.-][^\W\d_][^/_.-]*$", stem)) else "" for stem in groups}
    if len(suffixes) != 1:
        return groups
    return {stem.removesuffix(next(iter(suffixes))): names for stem, names in groups.items()}
