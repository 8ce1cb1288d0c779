"""Compares a job's data sets with each other. Problems stop the job, and notes only inform the user."""

import math
from collections.abc import Iterator
from itertools import combinations

from dpl_core.data.check.near_copies import (
    LEAST_CORRELATION,
    MOST_COMPARED,
    closest,
    likely_copies,
    look_the_same,
)
from dpl_core.data.check.survey import Survey
from dpl_core.data.formats.intensity import Scaling, scaling_problem
from dpl_core.data.formats.problems import Fault
from dpl_core.data.sets import File
from dpl_core.data.tiles import may_be_mosaic
from dpl_core.limits import IGNORE
from dpl_core.spec.job import Job
from dpl_core.spec.roles import ROLES

Surveys = dict[str, Survey]  # The key is the role.


def problems_between(job: Job, surveys: Surveys, scalings: dict[str, Scaling]) -> Iterator[str]:
    if sum(map(bool, surveys["source"].pixels or [])) < 2:
        yield "source: the masks show only one class, which is too few. Check 'mapping' or 'table'."
    for role, found in surveys.items():
        if mask := _mask_among(surveys["target"], found):
            yield f"target: 'images' also finds the masks of '{role}', such as {mask}. Name the images alone."
    yield from _palette_problems(surveys)
    yield from _order_problems(job, surveys)
    if leak := _leak(surveys, "validation", "test"):
        yield f"{leak}, which would let test labels choose the model. Remove them from one of the two."
    yield from _labelled_target_problems(surveys)
    scored = {name.casefold() for name in job.score_classes or job.classes}
    for role in job.data():
        found, domain = surveys[role], ROLES[role].domain
        if ROLES[role].labels == "held_out":
            counts = zip(job.classes, found.pixels or [], strict=True)
            if not any(count for name, count in counts if name.casefold() in scored):
                yield f"{role}: none of 'score_classes' occurs in the masks; list a class that does"
        if role == domain:
            continue
        usual = surveys[domain].sample_range
        if problem := scaling_problem(found.sample_range, scalings[domain], usual.span / 8 if usual else 0):
            yield f"{role}: {problem}"
        own, largest = (
            max(each.image_files, key=lambda file: math.prod(file.size)) for each in (found, surveys[domain])
        )
        if job.size and may_be_mosaic(own.size, largest.size):
            yield (
                f"{role}: {own.name} is far larger than any {domain} image, and would be shrunk alike. "
                "Cut it into tiles if it is a mosaic, or else scale it down with its mask."
            )


def notes_on(job: Job, surveys: Surveys, scalings: dict[str, Scaling]) -> Iterator[str]:
    yield from (f"{role}: {note}" for role, found in surveys.items() for note in found.notes)
    source = surveys.get("source", Survey())
    if source.legend.is_binary:
        yield f"source: the masks hold only 0 and 255, so 255 is '{job.classes[1]}' everywhere"
    for role, found in surveys.items():
        if source.legend.by_name and found.mask_files and not found.legend.is_named:
            second = "255" if found.legend.is_binary else "1"
            yield (
                f"{role}: the masks' values are read by the order of 'classes', and not by the source's ids: "
                f"0 is '{job.classes[0]}' and {second} is '{job.classes[1]}'"
            )
    yield from _near_copy_notes(surveys)
    if source.pixels and not source.problems and not all(source.pixels):
        lacking = [name for name, count in zip(job.classes, source.pixels, strict=True) if not count]
        yield f"source: no pixel is {', '.join(map(repr, lacking))}, so the model cannot learn that"
    for role, found in surveys.items():
        if found.skipped and role != "audit":
            yield f"{role}: {len(found.skipped):,} invalid files are left out"
        if found.ranges and role in scalings:
            black, white = scalings[role].limits
            yield f"{role}: images of over 8 bits are read with black at {black:g} and white at {white:g}"
    masks = surveys.get("labelled_target", Survey()).mask_files
    if blank := [file.name for file in masks if file.is_blank]:
        yield f"labelled_target: {len(blank):,} wholly ignored masks are left out (such as {blank[0]})"
    for role in ("target", "labelled_target"):
        if shared := shared_images(surveys, role, "source"):
            yield f"{role}: {len(shared):,} of its images are also source images (such as {shared[0]})"
    for role in ("source", "target"):
        if not (shared := shared_images(surveys, "test", role)):
            continue
        overlap = f"test: {len(shared):,} of its images are also {role} images (such as {shared[0]})"
        if ROLES[role].labels:
            yield f"{overlap}. Their labels are trained on, so only the others, if there are any, are scored"
        else:
            yield (
                f"{overlap}, so the scores are for images that the model has seen, "
                "though without their labels"
            )


def _near_copy_notes(surveys: Surveys) -> Iterator[str]:
    if not (test := surveys.get("test")):
        return
    for role, found in surveys.items():
        if ROLES[role].labels == "held_out":
            continue
        same = {file.digest for file in found.image_files}  # These have a note of their own.
        others = [index for index, file in enumerate(test.image_files) if file.digest not in same]
        sample = others[:: max(1, math.ceil(len(others) / MOST_COMPARED))]
        places, correlations, _ = closest([test.thumbnails[index] for index in sample], found.thumbnails)
        if not (count := int((correlations >= LEAST_CORRELATION).sum())):
            continue
        best = int(correlations.argmax())
        ours, theirs = test.image_files[sample[best]].name, found.image_files[places[best]].name
        among = "its images" if sample == others else f"a sample of {len(sample)} of its images"
        yield (
            f"test: {count:,} of {among} are near copies of {role} images (such as {ours} of {theirs}), as "
            "frames of one video are. The scores may be higher than on new scenes; test on other recordings"
        )


def _leak(surveys: Surveys, role: str, held_out: str) -> str | None:
    """Describes the images of `role` that `held_out` has too, if there are any."""
    if not (pairs := same_pictures(surveys, role, held_out)):
        return None
    ours, theirs = pairs[0]
    example = (
        ours.name if ours.digest == theirs.digest else f"{ours.name}, which looks the same as {theirs.name}"
    )
    return f"{role}: {len(pairs):,} of its images are also {held_out} images (such as {example})"


def _labelled_target_problems(surveys: Surveys) -> Iterator[str]:
    for role in ("test", "validation"):
        if leak := _leak(surveys, "labelled_target", role):
            yield f"{leak}, whose labels must not be trained on. Remove them from one of the two."
    if (found := surveys.get("labelled_target")) and sum(map(bool, found.pixels or [])) < 2:
        yield (
            "labelled_target: the masks show only one class, or none, so they cannot say where a class ends. "
            "Label some of its surroundings too, or check 'mapping' or 'table'."
        )


def _palette_problems(surveys: Surveys) -> Iterator[str]:
    """Compares the sets' palettes, unless their mappings conflict: then the user has explained each index."""
    for (earlier, first), (role, second) in combinations(surveys.items(), 2):
        moved = second.palettes.moved_colour(first.palettes, second.legend)
        if moved and not _conflicts(first, second):
            remedy = Fault.PALETTES.remedy
            yield f"{role}: the masks' palette disagrees with that of '{earlier}' ({moved}). {remedy}."


def _order_problems(job: Job, surveys: Surveys) -> Iterator[str]:
    """If the source's mapping only reorders the classes, a set without one may well have that order too."""
    source, indexes = surveys["source"], set(map(str, range(len(job.classes))))
    if (
        not source.legend.by_name
        and {value for value, index in source.legend.indexes.items() if index != IGNORE and "," not in value}
        <= indexes
    ):
        for role, found in surveys.items():
            if not found.legend.is_named and (conflicts := _conflicts(source, found)):
                yield (
                    f"{role}: the value {min(conflicts)} has another class here than in 'source', whose "
                    "'mapping' or 'table' applies to it alone. Give this block its own."
                )


def _conflicts(first: Survey, second: Survey) -> list[str]:
    """Returns the mask values to which the two sets give different classes."""
    ours, theirs = first.legend.indexes, second.legend.indexes
    return [
        value for value in ours.keys() & theirs.keys() if IGNORE != ours[value] != theirs[value] != IGNORE
    ]


def shared_images(surveys: Surveys, role: str, *others: str) -> list[str]:
    """Returns the names of the images of `role` whose content is also in one of `others`."""
    digests = {file.digest for other in others for file in surveys.get(other, Survey()).image_files}
    return [file.name for file in surveys.get(role, Survey()).image_files if file.digest in digests]


def same_pictures(surveys: Surveys, role: str, other: str) -> list[tuple[File, File]]:
    """Pairs images of `role` with the same ones of `other`, even if they were resized or compressed."""
    ours, theirs = surveys.get(role, Survey()), surveys.get(other, Survey())
    places = {file.digest: place for place, file in enumerate(theirs.image_files)}
    exact = {
        index: places[file.digest] for index, file in enumerate(ours.image_files) if file.digest in places
    }
    found = exact | {
        index: place
        for index, place in likely_copies(ours.thumbnails, theirs.thumbnails).items()
        if index not in exact and look_the_same(ours.read(index), theirs.read(place))
    }
    return [(ours.image_files[index], theirs.image_files[found[index]]) for index in sorted(found)]


def _mask_among(unlabelled: Survey, labelled: Survey) -> str | None:
    image_folder, mask_folder = unlabelled.image_folder.resolve(), labelled.mask_folder.resolve()
    if not (image_folder.is_relative_to(mask_folder) or mask_folder.is_relative_to(image_folder)):
        return None
    masks = {f"{mask_folder}/{name}" for file in labelled.mask_files for name in file.origin.files}
    return next(
        (path for file in unlabelled.image_files if (path := f"{image_folder}/{file.name}") in masks), None
    )
