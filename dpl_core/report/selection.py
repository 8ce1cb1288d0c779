"""Selects the round whose model is delivered. Nothing here looks at a test score."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dpl_core.method.collapse import RoundStats, collapse
from dpl_core.method.metrics import score, scored_indexes
from dpl_core.plan.compile import Plan
from dpl_core.plan.stages import Evaluate
from dpl_core.store.stages import Store


@dataclass(frozen=True)
class Selection:
    round: int
    by: Literal["last", "validation", "fallback"]
    collapse: str | None = None


def select(plan: Plan, store: Store) -> Selection:
    """Selects the best round on validation labels if there are any, or else the last before any collapse."""
    if plan.data.validation:
        return _best_validated(plan, store, len(plan.rounds))
    unlabelled = select_without_labels(plan, store)
    if not plan.data.labelled_target:
        return unlabelled
    # The signs of collapse are judged by the source, which true labels of the target overrule.
    return Selection(len(plan.rounds) - 1, "last", unlabelled.collapse)


def select_without_labels(plan: Plan, store: Store) -> Selection:
    """Selects the round that the job would deliver without `labelled_target`, whose rounds go on from it."""
    count = plan.adaptation.unlabelled_rounds
    if plan.data.validation:
        return _best_validated(plan, store, count)
    return _before_collapse(plan, store) or Selection(count - 1, "last")


def _best_validated(plan: Plan, store: Store, count: int) -> Selection:
    """Selects among the first `count` rounds. Of two with the same score, the later wins."""
    scores = [score_of(plan, store, each["validation"])["miou"] for each in plan.rounds[:count]]
    return Selection(max(reversed(range(count)), key=scores.__getitem__), "validation")


def _before_collapse(plan: Plan, store: Store) -> Selection | None:
    """Returns the round before the first in which the guard sees a collapse, among those without labels."""
    if not plan.guard_labels:
        return None
    source = plan.data.source.class_pixels().sum(0)
    first, source_shares = round_statistics(plan, store, 0), (100 * source / source.sum()).tolist()
    for number in range(1, plan.adaptation.unlabelled_rounds):
        if sign := collapse(first, round_statistics(plan, store, number), plan.job.classes, source_shares):
            return Selection(number - 1, "fallback", f"in round {number}, {sign}")
    return None


def round_statistics(plan: Plan, store: Store, number: int) -> RoundStats:
    seen = store.summary(plan.guard_labels[number])
    held_out = plan.rounds[number].get("held_out_source")
    percent = 100 / sum(seen["predicted_pixels"])
    every_class = range(len(plan.job.classes))  # A collapse can show in one that is not scored.
    scores = score(confusion_of(store, held_out), plan.job.classes, every_class) if held_out else {}
    return RoundStats(
        predicted=[count * percent for count in seen["predicted_pixels"]],
        confident=[count * percent for count in seen["labelled_pixels"]],
        held_out_miou=scores.get("miou"),
        agreement=seen.get("agreement"),
    )


def score_of(plan: Plan, store: Store, stage: Evaluate) -> dict[str, Any]:
    job = plan.job
    return score(confusion_of(store, stage), job.classes, scored_indexes(job.classes, job.score_classes))


def confusion_of(store: Store, stage: Evaluate) -> np.ndarray:
    return np.array(store.summary(stage)["confusion"])
