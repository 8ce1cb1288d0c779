"""A sweep's table: each variant's mean and spread over its seeds. It can be built at any time."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dpl_core.disk import exists
from dpl_core.spec.papers import TABLES
from dpl_core.spec.sweep import Sweep
from dpl_core.store.files import read_json
from dpl_core.sweeps.folder import Record, SweepFolder

FORMAT = 1
JOB_COLUMNS = ("validation", "source_only", "source_only_long", "labelled_only", "adapted", "dual")
PAPER_DATA = "GTA5 to Cityscapes"

Table = dict[str, Any]
Measure = tuple[float, dict[str, float]]  # The overall score, and each class's.


def build_table(sweep: Sweep, folder: SweepFolder) -> Table:
    by_variant = defaultdict(list)
    for record in folder.records():
        by_variant[record.variant].append(record)
    paper = TABLES[sweep.table] if sweep.table else None
    columns = paper.columns if paper else JOB_COLUMNS
    rows = [_row(folder, records, columns) for records in by_variant.values()]
    columns = tuple(column for column in columns if any(column in row["scores"] for row in rows))
    if paper:
        figures = {row.label: dict(zip(paper.columns, row.figures, strict=True)) for row in paper.rows}
        rows = [row | {"paper": figures[row["variant"]]} for row in rows]
    workload = read_json(folder.workload) if exists(folder.workload) else {"notes": []}
    return {
        "format": FORMAT,
        "name": sweep.name,
        "title": paper.title if paper else sweep.name,
        "paper_data": PAPER_DATA if paper else None,
        "seeds": list(sweep.seeds or ()),
        "columns": list(columns),
        "rows": rows,
        "best": _best(sweep, rows),
        "notes": workload["notes"],
    }


def _best(sweep: Sweep, rows: list[dict[str, Any]]) -> str | None:
    """Names the finished variant with the best validation score, if all are scored in the same way."""
    if any(name.partition(".")[0] in ("validation", "classes", "score_classes") for name in sweep.grid or ()):
        return None
    rivals = [row for row in rows if row["state"] == "succeeded" and "validation" in row["scores"]]
    return max(rivals, key=lambda row: row["scores"]["validation"]["mean"])["variant"] if rivals else None


def _row(folder: SweepFolder, records: Sequence[Record], columns: Sequence[str]) -> dict[str, Any]:
    measured = [_measures(folder, record) for record in records]
    scores, by_class = {}, {}
    for column in columns:
        if values := [measures[column] for measures in measured if column in measures]:
            scores[column] = _over_seeds([overall for overall, _ in values])
            names = dict.fromkeys(name for _, classes in values for name in classes)
            by_class[column] = {
                name: _over_seeds([classes[name] for _, classes in values if name in classes])
                for name in names
            }
    states = {record.state for record in records}
    return {
        "variant": records[0].variant,
        "settings": records[0].settings,
        "state": next(
            state for state in ("failed", "started", "waiting", "stopped", "succeeded") if state in states
        ),
        "trials": [
            {"id": record.id, "seed": record.job["seed"], "state": record.state, "error": record.error}
            for record in records
        ],
        "scores": scores,
        "by_class": {column: classes for column, classes in by_class.items() if classes},
    }


def _measures(folder: SweepFolder, record: Record) -> dict[str, Measure]:
    if record.state == "stopped":
        return {"validation": (max(record.validation), {})}
    if record.state != "succeeded":
        return {}
    result = read_json(folder.trial(record.id).result)
    delivered = result["rounds"][result["selected_round"]]
    scores = result["scores"] | {
        name: delivered[name] for name in ("source_path", "target_path", "validation") if name in delivered
    }
    measures = {name: (score["miou"], score["iou"]) for name, score in scores.items()}
    if (labels := delivered.get("pseudo_labels", {})).get("accuracy") is not None:
        measures |= {
            "accuracy": (labels["accuracy"], labels["class_accuracy"]),
            "pixel_ratio": (labels["coverage"], {}),
        }
    return measures


def _over_seeds(values: list[float]) -> dict[str, Any]:
    """The spread is the sample standard deviation, which one seed cannot give."""
    return {
        "mean": statistics.fmean(values),
        "spread": statistics.stdev(values) if len(values) > 1 else None,
        "values": values,
    }
