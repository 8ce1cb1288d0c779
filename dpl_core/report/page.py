"""Writes `report.html`, one offline file that says whether adaptation helped."""

import base64
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from dpl_core.data.formats.images import size_of
from dpl_core.data.pictures import PALETTE, contact_sheet, examples, overlay, viewable
from dpl_core.data.sets import Images
from dpl_core.method.metrics import mean_iou, scored_indexes
from dpl_core.networks.inference import classify
from dpl_core.plan.compile import Evaluations, Plan
from dpl_core.plan.stages import Evaluate, Predictor
from dpl_core.report.charts import gain_chart, rounds_chart
from dpl_core.report.scores import Result, headline_evaluations, image_overlaps
from dpl_core.report.selection import confusion_of
from dpl_core.store.files import replacing
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage
from dpl_core.store.stages import PICTURE, Store
from dpl_core.tasks.evaluate import comparison, mask_predictor
from dpl_core.tasks.inputs import load_predictors

EXTREMES = 3
CONFUSIONS = 8
DRAFTS = 5

_TEMPLATES = Environment(
    loader=PackageLoader("dpl_core.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


class Origin(NamedTuple):
    owner: str
    time: datetime


def origin_of(folder: JobFolder, owner: str | None) -> Origin:
    """Dates a report by its job's last computed stage, so that writing it again changes nothing."""
    events = [event for _, event in folder.events.read()]
    computed = [event for event in events if event["type"] == "stage_finished" and not event["cached"]]
    seconds = (computed[-1:] or events[:1] or [{"time": time.time()}])[0]["time"]
    return Origin(owner or psutil.Process().username(), datetime.fromtimestamp(seconds, UTC))


@torch.inference_mode()
def write_report(path: Path, plan: Plan, store: Store, result: Result, origin: Origin) -> None:
    headline = headline_evaluations(plan, result["selected_round"])
    # The guard's labels come from the delivered model, so they say more than the last pseudo labels.
    pseudo_labels = (
        plan.guard_labels[result["selected_round"]]
        if plan.guard_labels
        else plan.adaptation.rounds[-1].pseudo_labels
    )
    page = _TEMPLATES.get_template("report.html").render(
        result=result,
        job=plan.job,
        colours={
            name: f"#{bytes(colour).hex()}" for name, colour in zip(plan.job.classes, PALETTE, strict=False)
        },
        source_steps=plan.adaptation.rounds[0].source_model.total_steps,
        confusions=_confusions(plan, store, headline) if headline else [],
        extremes=_extremes(plan, store, headline) if headline else {},
        control_steps=plan.source_only.total_steps,
        first_to_label=result["to_label"][:DRAFTS],
        drafts=_draft_masks(plan, store, result),
        origin=origin,
        data=_data_sets(plan),
        gain_chart=gain_chart(result),
        rounds_chart=rounds_chart(result),
        shares=_class_shares(plan, store.summary(pseudo_labels)) if pseudo_labels else [],
        pseudo_labels=_stage_picture(store, pseudo_labels),
        source_to_target=_stage_picture(store, plan.adaptation.translated_source),
        target_to_source=_stage_picture(store, plan.adaptation.translated_target),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")  # A file's name may not be valid text.


def _data_sets(plan: Plan) -> list[dict[str, Any]]:
    """Describes each data block. Its digest tells whether two jobs had the same images."""
    images = {role: files for role, files in plan.data.sets() if isinstance(files, Images)}
    return [
        {
            "role": role,
            "paths": list(filter(None, [block.images or block.root, block.labels])),
            "images": len(images[role]),
            "digest": images[role].digest,
        }
        for role, block in plan.job.data().items()
    ]


def _confusions(plan: Plan, store: Store, headline: Evaluations) -> list[dict[str, Any]]:
    """Returns the adapted model's largest mistakes, as percentages of the true class."""

    def rates(stage: Evaluate) -> np.ndarray:
        counts = confusion_of(store, stage)[:, :-1]
        return 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1) * (1 - np.eye(len(counts)))

    before, after, classes = rates(headline["source_only"]), rates(headline["adapted"]), plan.job.classes
    largest = zip(*np.unravel_index(np.argsort(-after, axis=None)[:CONFUSIONS], after.shape), strict=True)
    return [
        {
            "true": classes[true],
            "taken": classes[taken],
            "before": before[true, taken],
            "after": after[true, taken],
        }
        for true, taken in largest
        if after[true, taken] >= 0.05
    ]


def _extremes(plan: Plan, store: Store, headline: Evaluations) -> dict[str, dict[str, Any]]:
    adapted = headline["adapted"]
    scores = mean_iou(
        image_overlaps(store, adapted), scored_indexes(plan.job.classes, plan.job.score_classes)
    )
    ranked = [int(index) for index in np.argsort(scores) if np.isfinite(scores[index])]
    predictors = [
        mask_predictor(headline[name], store, torch.device("cpu")) for name in ("source_only", "adapted")
    ]
    count = min(EXTREMES, (len(ranked) + 1) // 2)
    return {
        title: {
            "picture": _jpeg_uri(contact_sheet(comparison(adapted, predictors, index) for index in indexes)),
            "images": [(adapted.truth.images.files[index].name, scores[index]) for index in indexes],
        }
        for title, indexes in {"Best": ranked[::-1][:count], "Worst": ranked[:count]}.items()
    }


def _draft_masks(plan: Plan, store: Store, result: Result) -> str:
    """Pictures the delivered model's masks of the first images to label or, if there are none, of any."""
    target, columns = plan.data.target, []
    model = plan.adaptation.rounds[result["selected_round"]].target_model
    predictions = load_predictors(store, (Predictor(model, target),), torch.device("cpu"))
    indexes = {file.name: index for index, file in enumerate(target.files)}
    for index in [indexes[name] for name in result["to_label"][:DRAFTS]] or examples(len(target)):
        [prediction] = predictions(index)
        image = viewable(prediction.pixels, target.white_level)
        columns.append([image, overlay(image, classify([prediction], size_of(image)))])
    return _jpeg_uri(contact_sheet(columns))


def _class_shares(plan: Plan, summary: dict[str, Any]) -> list[dict[str, Any]]:
    source, predicted = plan.data.findings["source"]["pixels"], summary["predicted_pixels"]
    return [
        {
            "name": name,
            "source": 100 * source[name] / sum(source.values()),
            "predicted": 100 * won / sum(predicted),
            "kept": 100 * kept / won if won else None,
        }
        for name, won, kept in zip(plan.job.classes, predicted, summary["labelled_pixels"], strict=True)
    ]


def _stage_picture(store: Store, stage: Stage | None) -> str | None:
    return _jpeg_uri((store.folder(stage.key) / PICTURE).read_bytes()) if stage else None


def _jpeg_uri(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
