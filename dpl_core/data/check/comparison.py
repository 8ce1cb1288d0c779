"""Compares a job's data sets with each other. Problems stop the job, and notes only inform the user."""

from collections.abc import Iterator
from itertools import combinations

from dpl_core.data.check.survey import Survey
from dpl_core.data.formats.intensity import Scaling, scaling_problem
from dpl_core.data.formats.problems import Fault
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
    if shared := shared_images(surveys, "test", "validation"):
        yield (
            f"validation: {len(shared):,} images are also test images (such as {shared[0]}), which would let "
            "test labels choose the model. Remove them from one of the two."
        )
    scored = {name.casefold() for name in job.score_classes or job.classes}
    for role in job.data():
        found, domain = surveys[role], ROLES[role].domain
        if ROLES[role].labels == "held_out":
            counts = zip(job.classes, found.pixels or [], strict=True)
            if not any(count for name, count in counts if name.casefold() in scored):
                yield f"{role}: none of 'score_classes' occurs in the masks; list a class that does"
        if role != domain:
            own, usual = found.sample_range, surveys[domain].sample_range
            if problem := scaling_problem(own, scalings[domain]):
                yield f"{role}: {problem}"
            elif own and usual and own.span < usual.span / 8:
                yield (
                    f"{role}: samples run from {own.low:g} to {own.high:g}, and the {domain}'s from "
                    f"{usual.low:g} to {usual.high:g}; use the same units and depth"
                )


def notes_on(job: Job, surveys: Surveys, scalings: dict[str, Scaling]) -> Iterator[str]:
    yield from (f"{role}: {note}" for role, found in surveys.items() for note in found.notes)
    source = surveys.get("source", Survey())
    if source.legend.is_binary:
        yield f"source: the masks hold only 0 and 255, so 255 is '{job.classes[1]}' everywhere"
    if source.pixels and not source.problems and not all(source.pixels):
        lacking = [name for name, count in zip(job.classes, source.pixels, strict=True) if not count]
        yield f"source: no pixel is {', '.join(map(repr, lacking))}, so the model cannot learn that"
    for role, found in surveys.items():
        if found.skipped and role != "audit":
            yield f"{role}: {len(found.skipped):,} invalid files are left out"
        if found.ranges and role in scalings:
            black, white = scalings[role].limits
            yield f"{role}: images of over 8 bits are read with black at {black:g} and white at {white:g}"
    if shared := shared_images(surveys, "target", "source"):
        yield f"target: {len(shared):,} of its images are also source images (such as {shared[0]})"
    for role in surveys:
        if ROLES[role].labels == "held_out" or not (shared := shared_images(surveys, "test", role)):
            continue
        overlap = f"test: {len(shared):,} of its images are also {role} images (such as {shared[0]})"
        if ROLES[role].labels:
            yield f"{overlap}. Their labels are trained on, so only the others, if there are any, are scored"
        else:
            yield (
                f"{overlap}, so the scores are for images that the model has seen, "
                "though without their labels"
            )


def _palette_problems(surveys: Surveys) -> Iterator[str]:
    """Compares the sets' palettes, unless their mappings differ: then the user has explained each index."""
    for (earlier, first), (role, second) in combinations(surveys.items(), 2):
        alike = first.legend.indexes == second.legend.indexes
        if alike and (moved := second.palettes.moved_colour(first.palettes, second.legend)):
            remedy = Fault.PALETTES.remedy
            yield f"{role}: the masks' palette disagrees with that of '{earlier}' ({moved}). {remedy}."


def shared_images(surveys: Surveys, role: str, *others: str) -> list[str]:
    """Returns the names of the images of `role` whose content is also in one of `others`."""
    digests = {file.digest for other in others for file in surveys.get(other, Survey()).image_files}
    return [file.name for file in surveys.get(role, Survey()).image_files if file.digest in digests]


def _mask_among(unlabelled: Survey, labelled: Survey) -> str | None:
    image_folder, mask_folder = unlabelled.image_folder.resolve(), labelled.mask_folder.resolve()
    if not (image_folder.is_relative_to(mask_folder) or mask_folder.is_relative_to(image_folder)):
        return None
    masks = {f"{mask_folder}/{file.name}" for file in labelled.mask_files}
    return next(
        (path for file in unlabelled.image_files if (path := f"{image_folder}/{file.name}") in masks), None
    )
