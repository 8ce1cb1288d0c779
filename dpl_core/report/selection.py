"""Which round's model is delivered. Nothing here looks at a test score."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dpl_core.method.collapse import Signs, collapse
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
    """The last round, unless validation labels may choose or the guard sees a collapse."""
    numbers = range(len(plan.rounds))
    if plan.data.validation:
        scores = [score_of(plan, store, evaluations["validation"])["miou"] for evaluations in plan.rounds]
        return Selection(max(reversed(numbers), key=scores.__getitem__), "validation")
    if plan.watches:
        source = plan.data.source.class_pixels().sum(0)
        first, source_shares = signs_of(plan, store, 0), (100 * source / source.sum()).tolist()
        for number in numbers[1:]:
            if sign := collapse(first, signs_of(plan, store, number), plan.job.classes, source_shares):
                return Selection(number - 1, "fallback", f"in round {number}, {sign}")
    return Selection(numbers[-1], "last")


def signs_of(plan: Plan, store: Store, number: int) -> Signs:
    seen = store.summary(plan.watches[number])
    held_out = plan.rounds[number].get("held_out_source")
    percent = 100 / sum(seen["predicted_pixels"])
    # Over all classes, since a collapse can show in any.
    everything = range(len(plan.job.classes))
    return Signs(
        predicted=[count * percent for count in seen["predicted_pixels"]],
        confident=[count * percent for count in seen["labelled_pixels"]],
        held_out_miou=score(confusion_of(store, held_out), plan.job.classes, everything)["miou"]
        if held_out
        else None,
        agreement=seen.get("agreement"),
    )


def score_of(plan: Plan, store: Store, stage: Evaluate) -> dict[str, Any]:
    job = plan.job
    return score(confusion_of(store, stage), job.classes, scored_indexes(job.classes, job.score_classes))


def confusion_of(store: Store, stage: Evaluate) -> np.ndarray:
    return np.array(store.summary(stage)["confusion"])
