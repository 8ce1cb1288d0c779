"""The figures that sum a job up, and the saved view of MLflow's runs table that shows them."""

import json
import time
from typing import Any

SOURCE_ONLY = ("source_only", "source_only_long")

VIEW_KEY = "dpl"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
COLUMNS = ["metrics.`miou`", "metrics.`gain`", "params.`preset`", "attributes.`User`", "attributes.`Dataset`"]


def saved_view() -> str:
    """Returns the value of `VIEW_TAG`, in the form in which MLflow's UI saves a view."""
    state = {
        "selectedColumns": COLUMNS,
        "orderByKey": "metrics.`miou`",
        "orderByAsc": False,
        "searchFilter": "params.name != ''",  # Jobs and trials have a name, and their many stages have none.
    }
    now = int(time.time() * 1000)
    return json.dumps({"name": "mIoU at a glance", "createdAt": now, "state": json.dumps(state)})


def headline(result: dict[str, Any]) -> dict[str, float]:
    """Returns the adapted model's `miou`, and its `gain` over the better source-only model, if measured."""
    if "adapted" not in (scores := result.get("scores") or {}):
        return {}
    miou, rivals = scores["adapted"]["miou"], [scores[name]["miou"] for name in SOURCE_ONLY if name in scores]
    return {"miou": miou, "gain": miou - max(rivals)} if rivals else {"miou": miou}


def runs_url(mlflow_url: str, experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW_KEY}"
    return f"{mlflow_url}/#/experiments/{experiment_id}/runs?{query}"
