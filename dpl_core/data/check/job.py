"""The check that every job runs first: all its data sets, and how they fit together."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

from dpl_core.data.check.survey import Survey, survey
from dpl_core.data.check.weights import require_usable_start
from dpl_core.data.formats.intensity import FULL_SCALE, SampleRange, Scaling, robust_scaling, scaling_problem
from dpl_core.data.formats.listing import Roots, require_present
from dpl_core.data.formats.problems import Fault
from dpl_core.data.sets import HeldOutLabels, Images, SourceLabels
from dpl_core.errors import InputError
from dpl_core.spec.job import Job
from dpl_core.store.models import DESCRIPTION_FILE, SEGMENTER_FILE

CheckProgress = Callable[[str, int, int], None]  # Role, files done, files in all.
ScalingRule = Callable[[SampleRange | None], Scaling]


@dataclass(frozen=True)
class JobData:
    source: SourceLabels
    target: Images
    audit: HeldOutLabels | None
    validation: HeldOutLabels | None
    test: HeldOutLabels | None
    binary_masks: bool | None  # Whether 255 is the second class. None if only the source's mapping says so.
    findings: dict[str, Any]
    float_samples: bool = False  # Whether the target's images need float32.

    def at_size(self, job: Job) -> "JobData":
        """The check leaves images at their own sizes, since `auto` chooses the working size after it."""
        sizes = dict.fromkeys(("audit", "validation", "test"), job.size) | {
            "source": job.source_size or job.size
        }
        resized = {
            role: replace(labels, images=replace(labels.images, size=size, stretch=job.stretch))
            for role, size in sizes.items()
            if (labels := getattr(self, role))
        }
        return replace(self, target=replace(self.target, size=job.size, stretch=job.stretch), **resized)


@dataclass(frozen=True)
class Check:
    job: Job
    surveys: dict[str, Survey]
    problems: list[str]
    scalings: dict[str, Scaling]  # Of the source and the target. Held-out images take the target's.

    def findings(self) -> dict[str, Any]:
        """The JSON of `dpl check`."""
        notes = [f"{role}: {note}" for role, found in self.surveys.items() for note in found.notes]
        document = {"ok": not self.problems, "problems": self.problems, "notes": [*notes, *self._notes()]}
        for role, found in self.surveys.items():
            details: dict[str, Any] = {"images": len(found.image_files), "skipped": found.skipped}
            if found.pixels is not None:
                details["pixels"] = dict(zip(self.job.classes, found.pixels, strict=True))
            if role == "test":
                details["also_in_training"] = _shared(self.surveys, "test", "source", "target")
            document[role] = details
        return document

    def data(self) -> JobData:
        if self.problems:
            raise InputError(*self.problems)
        target = self.surveys["target"]
        held_out = {
            role: found.labels(
                HeldOutLabels, self.scalings["target"] if target.ranges else _full_scale(found)
            )
            if (found := self.surveys.get(role))
            else None
            for role in ("audit", "validation", "test")
        }
        source = self.surveys["source"]
        if test := held_out["test"]:
            trained_on = {file.digest for file in source.image_files}
            files = test.images.files
            unseen = [index for index, file in enumerate(files) if file.digest not in trained_on]
            held_out["test"] = test.subset(unseen) if unseen else test  # The verdict then says what it is.
        white_is_second = source.legend.indexes.get("255") == 1
        return JobData(
            source.labels(SourceLabels, self.scalings["source"]),
            target.images(self.scalings["target"]),
            binary_masks=source.binary or (None if white_is_second else False),
            findings=self.findings(),
            float_samples=any(each.is_float for each in target.ranges),
            **held_out,
        )

    def _notes(self) -> Iterator[str]:
        source = self.surveys.get("source", Survey())
        if source.binary:
            yield f"source: the masks hold only 0 and 255, so 255 is '{self.job.classes[1]}' everywhere"
        if source.pixels and not source.problems and not all(source.pixels):
            lacking = [name for name, count in zip(self.job.classes, source.pixels, strict=True) if not count]
            yield f"source: no pixel is {', '.join(map(repr, lacking))}, so the model cannot learn that"
        for role, found in self.surveys.items():
            if found.skipped and role != "audit":
                yield f"{role}: {len(found.skipped):,} invalid files are left out"
            if found.ranges and role in self.scalings:
                black, white = self.scalings[role].limits
                yield f"{role}: images of over 8 bits are read with black at {black:g} and white at {white:g}"
        if shared := _shared(self.surveys, "target", "source"):
            yield f"target: {len(shared):,} of its images are also source images (such as {shared[0]})"
        if shared := _shared(self.surveys, "test", "source"):
            yield (
                f"test: {len(shared):,} of its images are also source images (such as {shared[0]}). "
                "Their labels are trained on, so only the others, if there are any, are scored"
            )
        if shared := _shared(self.surveys, "test", "target"):
            yield (
                f"test: {len(shared):,} of its images are also target images (such as {shared[0]}), "
                "so the scores are for images that the model has seen, though without their labels"
            )


def check_job(
    job: Job,
    roots: Roots = None,
    progress: CheckProgress = lambda *_: None,
    scale: ScalingRule = robust_scaling,
) -> Check:
    if problems := path_problems(job, roots):
        return Check(job, {}, problems, {})
    surveys: dict[str, Survey] = {}
    for role, data in job.data().items():
        classes = None if role == "target" else job.classes
        binary = surveys["source"].binary if surveys else None
        surveys[role] = survey(data, classes, binary=binary, roots=roots, progress=partial(progress, role))
    if job.target.audit_labels and not surveys["target"].problems:
        # They are read as the target's own masks would be, and may cover only some of its images.
        audited = job.target.model_copy(update={"labels": job.target.audit_labels, "skip_invalid": True})
        binary, report = surveys["source"].binary, partial(progress, "audit")
        surveys["audit"] = survey(audited, job.classes, binary=binary, roots=roots, progress=report)
    problems = [f"{role}: {problem}" for role, found in surveys.items() for problem in found.problems]
    scalings = {role: scale(surveys[role].sample_range) for role in ("source", "target")}
    return Check(job, surveys, problems or list(_misfits(job, surveys, scalings["target"])), scalings)


def path_problems(job: Job, roots: Roots) -> list[str]:
    """The part of the check that is quick enough to run at submission."""
    problems, paths = [], list(job.paths().items())
    if (weights := job.segmenter.weights) and weights.is_dir():
        files = [weights / DESCRIPTION_FILE, weights / SEGMENTER_FILE]
        if any(map(os.path.lexists, files)):  # Else it is no model's folder, as is said below.
            paths += [("segmenter.weights", file) for file in files]
    for key, path in paths:
        try:
            require_present(path, roots)
        except InputError as error:
            problems.append(f"{key}: {error}")
    if weights and not problems:
        try:
            require_usable_start(job)
        except InputError as error:
            problems.append(f"segmenter.weights: {error}")
    return problems


def require_paths(job: Job, roots: Roots) -> None:
    if problems := path_problems(job, roots):
        raise InputError(*problems)


def _misfits(job: Job, surveys: dict[str, Survey], scaling: Scaling) -> Iterator[str]:
    if sum(map(bool, surveys["source"].pixels or [])) < 2:
        yield "source: the masks show only one class, which is too few. Check 'mapping' or 'table'."
    for role, found in surveys.items():
        if mask := _mask_among(surveys["target"], found):
            yield f"target: 'images' also finds the masks of '{role}', such as {mask}. Name the images alone."
    yield from _palette_misfits(surveys)
    if shared := _shared(surveys, "test", "validation"):
        yield (
            f"validation: {len(shared):,} images are also test images (such as {shared[0]}), which would let "
            "test labels choose the model. Remove them from one of the two."
        )
    scored = {name.casefold() for name in job.score_classes or job.classes}
    for role in ("validation", "test"):
        if held_out := surveys.get(role):
            counts = zip(job.classes, held_out.pixels or [], strict=True)
            if not any(count for name, count in counts if name.casefold() in scored):
                yield f"{role}: none of 'score_classes' occurs in the masks; list a class that does"
            own, targets = held_out.sample_range, surveys["target"].sample_range
            if problem := scaling_problem(own, scaling):
                yield f"{role}: {problem}"
            elif own and targets and own.span < targets.span / 8:
                yield (
                    f"{role}: samples run from {own.low:g} to {own.high:g}, and the target's from "
                    f"{targets.low:g} to {targets.high:g}; use the same units and depth"
                )


def _full_scale(held_out: Survey) -> Scaling:
    """Beside an 8-bit target, held-out images pass the check only if they are 8-bit or fill all 16 bits."""
    return Scaling(FULL_SCALE if held_out.ranges else None)


def _palette_misfits(surveys: dict[str, Survey]) -> Iterator[str]:
    """Sets with mappings of their own are not compared: the user has said what each index means."""
    for (earlier, first), (role, second) in combinations(surveys.items(), 2):
        alike = first.legend.indexes == second.legend.indexes
        if alike and (moved := second.palettes.moved_colour(first.palettes, second.legend)):
            remedy = Fault.PALETTES.remedy
            yield f"{role}: the masks' palette disagrees with that of '{earlier}' ({moved}). {remedy}."


def _shared(surveys: dict[str, Survey], role: str, *others: str) -> list[str]:
    """Names of the images of `role` whose content is also in one of `others`."""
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
