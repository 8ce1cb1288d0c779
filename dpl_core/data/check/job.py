"""The check that every job runs first, and the checked data that it hands to the plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dpl_core.data.check.comparison import Surveys, notes_on, problems_between, same_pictures, shared_images
from dpl_core.data.check.paths import path_problems
from dpl_core.data.check.survey import survey
from dpl_core.data.formats.intensity import FULL_SCALE, SampleRange, Scaling, robust_scaling
from dpl_core.data.formats.listing import Roots
from dpl_core.data.sets import HeldOutLabels, Images, Labels, SourceLabels, TargetLabels
from dpl_core.errors import InputError
from dpl_core.spec.data import Data
from dpl_core.spec.job import Job
from dpl_core.spec.roles import ROLES

CheckProgress = Callable[[str, int, int], None]  # Role, files done, files in all.
ScalingRule = Callable[[SampleRange | None], Scaling]


@dataclass(frozen=True)
class JobData:
    """A job's checked data. The type of each set of labels says whether it may reach training."""

    source: SourceLabels
    target: Images
    labelled_target: TargetLabels | None
    held_out: dict[str, HeldOutLabels]
    binary_masks: bool | None  # Whether 255 is the second class. None if the masks at hand decide.
    findings: dict[str, Any]
    float_samples: bool = False  # Whether the target's images need float32.
    # For each labelled role of the target domain, the digests of the target images that it has too.
    in_target: dict[str, tuple[bytes, ...]] = field(default_factory=dict)

    @property
    def validation(self) -> HeldOutLabels | None:
        return self.held_out.get("validation")

    @property
    def test(self) -> HeldOutLabels | None:
        return self.held_out.get("test")

    @property
    def audit(self) -> HeldOutLabels | None:
        return self.held_out.get("audit")

    def sets(self) -> Iterator[tuple[str, Images | Labels]]:
        """Yields each role's images, and then its labels if it has any."""
        yield "target", self.target
        labelled = {"source": self.source, "labelled_target": self.labelled_target, **self.held_out}
        for role, labels in labelled.items():
            if labels:
                yield role, labels.images
                yield role, labels

    def map_labels(self, change: Callable[[str, Any], Any]) -> "JobData":
        """Replaces each role's labels with `change(role, labels)`, which must keep their type."""
        return replace(
            self,
            source=change("source", self.source),
            labelled_target=self.labelled_target and change("labelled_target", self.labelled_target),
            held_out={role: change(role, labels) for role, labels in self.held_out.items()},
        )

    def at_size(self, job: Job) -> "JobData":
        """Sets the working sizes. The check cannot, since `auto` chooses them after it."""
        sizes = {"source": job.source_size or job.size, "target": job.size}

        def sized(role: str, images: Images) -> Images:
            return replace(images, size=sizes[ROLES[role].domain], stretch=job.stretch)

        data = self.map_labels(lambda role, labels: replace(labels, images=sized(role, labels.images)))
        return replace(data, target=sized("target", self.target))


@dataclass(frozen=True)
class Check:
    job: Job
    surveys: Surveys
    problems: list[str]
    scalings: dict[str, Scaling]  # The key is the domain: `source` or `target`.

    def findings(self) -> dict[str, Any]:
        """Returns the JSON that `dpl check` prints."""
        notes = list(notes_on(self.job, self.surveys, self.scalings))
        document = {"ok": not self.problems, "problems": self.problems, "notes": notes}
        for role, found in self.surveys.items():
            details: dict[str, Any] = {"images": len(found.image_files), "skipped": found.skipped}
            if found.pixels is not None:
                details["pixels"] = dict(zip(self.job.classes, found.pixels, strict=True))
            if role == "test":
                trained_on = (other for other in ROLES if ROLES[other].labels != "held_out")
                details["also_in_training"] = shared_images(self.surveys, "test", *trained_on)
            document[role] = details
        return document

    def data(self) -> JobData:
        if self.problems:
            raise InputError(*self.problems)
        source = self.surveys["source"].labels(SourceLabels, self._scaling("source"))
        labelled_target = None
        if found := self.surveys.get("labelled_target"):
            given = found.labels(TargetLabels, self._scaling("labelled_target"))
            labelled_target = given.subset([at for at, file in enumerate(given.files) if not file.is_blank])
        held_out = {
            role: found.labels(HeldOutLabels, self._scaling(role))
            for role, found in self.surveys.items()
            if ROLES[role].labels == "held_out"
        }
        if test := held_out.get("test"):
            trained_on = source.images.digests
            unseen = [index for index, file in enumerate(test.images.files) if file.digest not in trained_on]
            if unseen:  # Otherwise all are scored, and the verdict says that they were trained on.
                held_out["test"] = test.subset(unseen)
        legend, target = self.surveys["source"].legend, self.surveys["target"]
        is_unsaid = legend.by_name or (legend.is_named and legend.indexes.get("255") == 1)
        return JobData(
            source,
            target.images(self._scaling("target")),
            labelled_target,
            held_out,
            binary_masks=None if is_unsaid else legend.is_binary,
            findings=self.findings(),
            float_samples=any(each.is_float for each in target.ranges),
            in_target=self._in_target(labelled_target.images.digests if labelled_target else set()),
        )

    def _in_target(self, labelled: set[bytes]) -> dict[str, tuple[bytes, ...]]:
        pairs = same_pictures(self.surveys, "labelled_target", "target")
        originals = tuple(original.digest for file, original in pairs if file.digest in labelled)
        return {"labelled_target": originals} | {
            # In this direction, these are the images that `labelled_target` would refuse.
            role: tuple(file.digest for file, _ in same_pictures(self.surveys, "target", role))
            for role in ("test", "validation")
        }

    def _scaling(self, role: str) -> Scaling:
        domain = ROLES[role].domain
        if self.surveys[domain].ranges:
            return self.scalings[domain]
        # In an 8-bit domain, deeper images pass the check only if they fill all 16 bits.
        return Scaling(FULL_SCALE if self.surveys[role].ranges else None)


def check_job(
    job: Job,
    roots: Roots = None,
    progress: CheckProgress = lambda *_: None,
    scale: ScalingRule = robust_scaling,
) -> Check:
    if problems := path_problems(job, roots):
        return Check(job, {}, problems, {})
    surveys: Surveys = {}

    def read(role: str, data: Data) -> None:
        # The source decides for all roles whether 255 is a class, if its labels have values at all.
        legend = surveys["source"].legend if surveys else None
        surveys[role] = survey(
            data,
            job.classes if ROLES[role].labels else None,
            binary=None if legend is None or legend.by_name else legend.is_binary,
            bands=job.data()[ROLES[role].domain].bands,
            is_partial=role == "audit",
            thumbnails=bool(job.test or job.validation or job.labelled_target),
            roots=roots,
            progress=partial(progress, role),
        )

    for role, data in job.data().items():
        read(role, data)
    if job.target.audit_labels and not surveys["target"].problems:
        # Audit labels are read as the target's own masks would be, and may cover only some of its images.
        read("audit", job.target.model_copy(update={"labels": job.target.audit_labels, "skip_invalid": True}))
    problems = [f"{role}: {problem}" for role, found in surveys.items() for problem in found.problems]
    scalings = {domain: scale(surveys[domain].sample_range) for domain in ("source", "target")}
    return Check(job, surveys, problems or list(problems_between(job, surveys, scalings)), scalings)
