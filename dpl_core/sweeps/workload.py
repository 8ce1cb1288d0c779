"""Checks a sweep's data, plans its trials, and counts the trainings that they need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dpl_core.data.check.job import JobData
from dpl_core.data.check.paths import require_paths
from dpl_core.data.formats.listing import Roots
from dpl_core.data.sets import Images
from dpl_core.errors import InputError
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.resolve import resolve_auto, resolve_plan
from dpl_core.plan.stages import is_training
from dpl_core.spec.documents import merge, validate
from dpl_core.spec.job import Job
from dpl_core.spec.sweep import Sweep
from dpl_core.store.stages import Store
from dpl_core.sweeps.trials import Trial


@dataclass(frozen=True)
class CheckedData:
    """Trials with the same data blocks share one reading of the files."""

    by_blocks: dict[str, JobData] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)  # The digest of each data block's images.

    def add(self, job: Job, roots: Roots, check: Callable[[Job], JobData]) -> None:
        require_paths(job, roots)  # Jobs with the same data may still name different weights.
        if job.data_blocks() not in self.by_blocks:
            data = self.by_blocks[job.data_blocks()] = check(job)
            found = {role: each.digest for role, each in data.sets() if isinstance(each, Images)}
            for role, block in job.data().items():
                if self.digests.setdefault(f"{role} {block.model_dump_json()}", found[role]) != found[role]:
                    raise InputError(
                        f"{role}: the variants would get different images, as files changed while they were "
                        "read or some are also in one variant's source. Mend that, and submit it again."
                    )

    def of(self, job: Job) -> JobData:
        return self.by_blocks[job.data_blocks()]


def with_one_schedule(
    variants: Sequence[Sequence[Trial]], data: CheckedData, hardware: Callable[[], Hardware]
) -> list[list[Trial]]:
    """Gives variants of `rounds` the same steps per round, which `auto` would otherwise vary too."""
    rounds = {trial.job.rounds for trial, *_ in variants}

    def pinned(trial: Trial) -> Trial:
        if len(rounds) == 1 or trial.job.preset != "auto":
            return trial
        document = trial.job.document()
        most_rounds = validate(Job, document | {"rounds": max(rounds)})
        longest, _ = resolve_auto(most_rounds, data.of(trial.job), hardware)
        schedule = longest.model_dump(include={"steps": {"source", "round"}, "training": {"warmup_steps"}})
        return replace(trial, job=validate(Job, merge(document, schedule)))

    return [list(map(pinned, trials)) for trials in variants]


def plan_variants(
    variants: Sequence[Sequence[Trial]], data: CheckedData, hardware: Callable[[], Hardware]
) -> list[list[Plan]]:
    return [
        [resolve_plan(each.job, data.of(each.job), hardware)[0] for each in trials] for trials in variants
    ]


def describe_workload(
    sweep: Sweep, variants: Sequence[Sequence[Trial]], plans: Sequence[Sequence[Plan]], store: Store
) -> dict[str, Any]:
    """Counts the trainings. A search counts as if all its samples differed, and none were stopped."""
    each = [[stage for plan in variant for stage in plan.stages if is_training(stage)] for variant in plans]
    stored = {stage.key for stages in each for stage in stages if store.has(stage)}
    keys = [{stage.key for stage in stages} for stages in each]
    separately, distinct = sum(map(len, each)), len(set.union(*keys))
    if sweep.search:
        common, most = set.intersection(*keys), max(map(len, each))
        separately, stored = most * sweep.search.samples, stored & common
        distinct = len(common) + (most - len(common)) * sweep.search.samples
    trials, needed, shared = sweep.trial_count(), distinct - len(stored), separately - distinct
    return {
        "trials": trials,
        "trainings": {"separately": separately, "needed": needed, "shared": shared, "stored": len(stored)},
        "summary": f"{trials} trial(s) need {'at most ' * bool(sweep.search)}{needed} training(s), of the "
        f"{separately} that they would need apart: sharing saves {shared}, and the store has {len(stored)}.",
        "notes": [
            *dict.fromkeys(note for plan, *_ in plans for note in plan.data.findings["notes"]),
            *_idle_settings(variants, plans),
        ],
    }


def _idle_settings(variants: Sequence[Sequence[Trial]], plans: Sequence[Sequence[Plan]]) -> list[str]:
    """Returns a note on variants with the same stages, whose equal scores would pass for a finding."""
    first_with: dict[tuple[Any, ...], str] = {}
    for trials, (plan, *_) in zip(variants, plans, strict=True):
        name, work = trials[0].variant, (plan.job.score_classes, *(stage.key for stage in plan.stages))
        if (twin := first_with.setdefault(work, name)) != name:
            return [f"'{twin}' and '{name}' have the same stages, so their difference has no effect"]
    return []
