"""Checks a sweep's data, plans its trials, and counts the trainings that they need."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dpl_core.data.check.job import JobData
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
from dpl_core.sweeps.trials import Trial, known_variants

Variants = list[list[tuple[Trial, Plan]]]  # Each variant has one trial for each seed.


def plan_sweep(sweep: Sweep, check: Callable[[Job], JobData], hardware: Callable[[], Hardware]) -> Variants:
    """Returns each variant's trials with their plans. Trials with the same files share one check."""
    variants, checked = known_variants(sweep), {}
    rounds = {trial.job.rounds for trial, *_ in variants}

    def planned(trial: Trial) -> tuple[Trial, Plan]:
        if (files := (trial.job.data_blocks(), trial.job.segmenter.weights)) not in checked:
            checked[files] = check(trial.job)
        if len(rounds) > 1 and trial.job.preset == "auto":
            trial = replace(trial, job=_with_steps_for(max(rounds), trial.job, checked[files], hardware))
        return trial, resolve_plan(trial.job, checked[files], hardware)[0]

    plans = [list(map(planned, trials)) for trials in variants]
    _require_same_images(plan for variant in plans for _, plan in variant)
    return plans


def _with_steps_for(rounds: int, job: Job, data: JobData, hardware: Callable[[], Hardware]) -> Job:
    """Fixes the steps that `auto` gives to that many rounds, so that variants differ in rounds alone."""
    longest, _ = resolve_auto(validate(Job, job.document() | {"rounds": rounds}), data, hardware)
    schedule = longest.model_dump(include={"steps": {"source", "round"}, "training": {"warmup_steps"}})
    return validate(Job, merge(job.document(), schedule))


def _require_same_images(plans: Iterable[Plan]) -> None:
    digests: dict[str, str] = {}
    for plan in plans:
        found = {role: each.digest for role, each in plan.data.sets() if isinstance(each, Images)}
        for role, block in plan.job.data().items():
            if digests.setdefault(f"{role} {block.model_dump_json()}", found[role]) != found[role]:
                raise InputError(
                    f"{role}: the variants would get different images, as files changed while they were "
                    "read or some are also in one variant's source. Mend that, and submit it again."
                )


def describe_workload(sweep: Sweep, variants: Variants, store: Store) -> dict[str, Any]:
    """Counts the trainings. A search counts as if all its samples differed, and none were stopped."""
    each = [
        [stage for _, plan in variant for stage in plan.stages if is_training(stage)] for variant in variants
    ]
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
            *dict.fromkeys(note for (_, plan), *_ in variants for note in plan.data.findings["notes"]),
            *_idle_settings(variants),
        ],
    }


def _idle_settings(variants: Variants) -> list[str]:
    """Returns a note on variants with the same stages, whose equal scores would pass for a finding."""
    first_with: dict[tuple[Any, ...], str] = {}
    for (trial, plan), *_ in variants:
        name, work = trial.variant, (plan.job.score_classes, *(stage.key for stage in plan.stages))
        if (twin := first_with.setdefault(work, name)) != name:
            return [f"'{twin}' and '{name}' have the same stages, so their difference has no effect"]
    return []
