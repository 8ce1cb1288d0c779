"""A plan as `dpl plan` and `/v1/plans` show it."""

from typing import Any

from dpl_core.plan.choices import Choices
from dpl_core.plan.compile import Plan
from dpl_core.store.stages import Store


def describe_plan(
    plan: Plan, choices: Choices, store: Store, estimate: dict[str, Any] | None
) -> dict[str, Any]:
    totals = dict(estimate or {})
    seconds = totals.pop("stage_seconds", {})
    stages = [
        {
            "name": stage.name,
            "kind": stage.kind,
            "key": stage.key,
            "cached": store.has(stage),
            "steps": stage.recipe.get("calibration") or stage.recipe.get("steps"),
            "seconds": seconds.get(stage.key),
        }
        for stage in plan.stages
    ]
    return {
        "job": plan.job.model_dump(mode="json"),
        "choices": choices,
        "stages": stages,
        "estimate": totals or None,
        "notes": plan.data.findings["notes"],
    }
