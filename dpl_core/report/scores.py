"""Builds `result.json` and `scores.csv` from the summaries of a finished plan."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from dpl_core.method.metrics import gain_interval, scored_indexes
from dpl_core.plan.compile import Evaluations, Plan
from dpl_core.plan.stages import Evaluate
from dpl_core.report.delivered import model_costs, student_agreement
from dpl_core.report.selection import confusion_of, round_statistics, score_of, select
from dpl_core.report.to_label import images_to_label
from dpl_core.report.verdict import caveats, verdict
from dpl_core.spreadsheets import spreadsheet_text
from dpl_core.store.files import replacing
from dpl_core.store.stages import Store
from dpl_core.tasks.cross_validate import keeps_source
from dpl_core.tasks.evaluate import OVERLAPS_FILE

FORMAT = 1

Result = dict[str, Any]


def build_result(plan: Plan, store: Store) -> Result:
    job, findings = plan.job, plan.data.findings
    selection = select(plan, store)
    headline = headline_evaluations(plan, selection.round)
    scored = scored_indexes(job.classes, job.score_classes)
    scores = {name: score_of(plan, store, stage) for name, stage in headline.items()}

    gains = {}
    for name in plan.baselines:
        after, before = (image_overlaps(store, headline[side]) for side in ("adapted", name))
        low, high = gain_interval(after, before, scored) if len(after) > 1 else (None, None)
        gains[name] = {"miou": scores["adapted"]["miou"] - scores[name]["miou"], "low": low, "high": high}
    occurring = scores["adapted"]["iou"] if scores else {}
    rounds = [_round(plan, store, each) for each in range(len(plan.rounds))]
    labels = _use_of_labels(plan, store)
    before_labels = rounds[labels["start_round"]]["target_path"]["miou"] if labels and scores else None
    return {
        "format": FORMAT,
        "name": job.name,
        "preset": job.preset,
        "verdict": " ".join([*caveats(plan, selection, before_labels), verdict(scores, gains)]),
        "selected_by": selection.by,
        "selected_round": selection.round,
        "collapse": selection.collapse,
        "classes": list(job.classes),
        "scored_classes": [job.classes[index] for index in scored if job.classes[index] in occurring],
        "scores": scores,
        "gains": gains,
        "costs": model_costs(plan, store),
        "student": student_agreement(plan.student, store) if plan.student else None,
        "rounds": rounds,
        "labelled_target": labels,
        "to_label": images_to_label(plan, store),
        "images": {role: findings[role]["images"] for role in job.data()},
        "test_images_also_in_training": len(findings["test"]["also_in_training"]) if job.test else 0,
        "notes": findings["notes"],
        "skipped": {role: findings[role]["skipped"] for role in job.data() if findings[role]["skipped"]},
    }


def headline_evaluations(plan: Plan, number: int) -> Evaluations:
    if not plan.data.test:
        return {}
    delivered = plan.rounds[number]
    dual = {"dual": delivered["dual"]} if "dual" in delivered else {}
    student = {"student": plan.student.evaluation} if plan.student and plan.student.evaluation else {}
    return {**plan.baselines, "adapted": delivered["target_path"], **dual, **student}


def image_overlaps(store: Store, stage: Evaluate) -> np.ndarray:
    return np.load(store.folder(stage.key) / OVERLAPS_FILE)


def write_scores_csv(path: Path, result: Result) -> None:
    scores = result["scores"]
    # The byte-order mark makes spreadsheets read the text as UTF-8.
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.writer(stream)
        writer.writerow(["class", *scores])
        for name in scores["adapted"]["iou"]:
            writer.writerow(
                [spreadsheet_text(name), *(f"{each['iou'][name]:.2f}" for each in scores.values())]
            )


def _use_of_labels(plan: Plan, store: Store) -> dict[str, Any] | None:
    """Says how the rounds on `labelled_target` were trained, if the job has any."""
    if not plan.data.labelled_target:
        return None
    choice = plan.adaptation.cross_validation
    return {
        "first_round": plan.adaptation.unlabelled_rounds,
        "start_round": range(plan.adaptation.unlabelled_rounds)[plan.start_round],
        "with_source": not choice or keeps_source(store, choice),
        "cross_validation": store.summary(choice) if choice else None,
    }


def _round(plan: Plan, store: Store, number: int) -> dict[str, Any]:
    evaluations, models = plan.rounds[number], plan.adaptation.rounds[number]
    entry: dict[str, Any] = {"round": number, "steps": models.target_model.total_steps}
    for name in ("source_path", "source_path_raw", "target_path", "validation"):
        if name in evaluations:
            entry[name] = score_of(plan, store, evaluations[name])
    if models.pseudo_labels:
        summary = store.summary(models.pseudo_labels)
        entry["pseudo_labels"] = {
            name: summary[name] for name in ("coverage", "agreement") if name in summary
        }
    if plan.guard_labels:
        statistics = round_statistics(plan, store, number)
        entry["predicted_shares"] = dict(zip(plan.job.classes, statistics.predicted, strict=True))
        if statistics.held_out_miou is not None:
            entry["held_out_source"] = {"miou": statistics.held_out_miou}
    if "audit" in evaluations:
        labelled = confusion_of(store, evaluations["audit"])[:, :-1]
        by_class = zip(plan.job.classes, labelled.diagonal(), labelled.sum(1), strict=True)
        entry.setdefault("pseudo_labels", {}).update(
            accuracy=float(100 * labelled.trace() / labelled.sum()) if labelled.any() else None,
            class_accuracy={name: float(100 * right / pixels) for name, right, pixels in by_class if pixels},
        )
    return entry
