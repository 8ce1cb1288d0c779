"""`Label`: pseudo labels from one path or both (DPPLG, Eq. 6 and 7), and label correction (Eq. 1)."""

from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dpl_core.data.images import write_png
from dpl_core.data.pictures import examples, overlay, viewable, write_sheet
from dpl_core.limits import IGNORE
from dpl_core.method.labels import (
    BINS,
    agreed_labels,
    class_thresholds,
    corrected_labels,
    count_confidences,
    fuse,
    most_confident,
    pseudo_labels,
)
from dpl_core.networks.inference import Opinion, probability_blocks
from dpl_core.plan.stages import Label, originals
from dpl_core.store.stages import PICTURE, Summary
from dpl_core.tasks.workshop import (
    Workshop,
    load_voters,
    numbered,
    read_labels,
    read_stored_labels,
    read_view,
)
from dpl_core.training.devices import autocast, training_precision

TALLIES = ("pixels", "agreed", "changed")


@torch.inference_mode()
def label_images(stage: Label, workshop: Workshop) -> Summary:
    """Two passes, one for the thresholds and one for the labels, so that no probabilities are kept."""
    team, images = workshop.team, originals(stage.voters[0].images)
    classes = stage.voters[0].model.architecture.classes
    precision = training_precision(team.device)
    opinions = load_voters(workshop.store, stage.voters, team.device, precision)
    threshold, shard = stage.threshold, team.shard(len(images))
    sample = (
        examples(len(images), threshold.max_images or len(images)) if threshold.quantile is not None else []
    )
    sample = sample[team.rank :: team.size]
    steps = count(1)

    with autocast(team.device, precision):
        votes = len(stage.voters) if stage.fusion == "joint" else 1
        histograms = torch.zeros(votes, classes, BINS, dtype=torch.long, device=team.device)
        for index in sample:
            for _, paths in probability_blocks(opinions(index), images.size_at(index)):
                for histogram, vote in zip(histograms, _votes(stage, paths), strict=True):
                    count_confidences(histogram, vote)
            workshop.progress.step(next(steps), len(sample) + len(shard))
        thresholds = torch.full([votes, classes], threshold.cap)
        if (quantile := threshold.quantile) is not None:
            thresholds = torch.stack(
                [class_thresholds(each, threshold.cap, quantile) for each in team.sum(histograms)]
            )

        totals = torch.zeros(len(TALLIES) + 2 * classes, dtype=torch.long)
        for index in shard:
            totals += _label_image(stage, workshop, opinions, index, thresholds.to(team.device)).cpu()
            workshop.progress.step(next(steps), len(sample) + len(shard))

    totals = team.sum(totals)  # Also waits for the other workers' files.
    if team.leads:
        _draw(stage, workshop)
    return {"thresholds": thresholds.tolist(), **_summary(stage, totals, classes)}


def _votes(stage: Label, paths: list[Tensor]) -> list[Tensor]:
    """The probabilities that are thresholded: fused, or each path's own."""
    if stage.fusion == "joint":
        return paths
    return [
        most_confident(paths)
        if stage.fusion == "max"
        else fuse(paths, [voter.weight for voter in stage.voters])
    ]


def _label_image(
    stage: Label, workshop: Workshop, opinions: Callable[[int], list[Opinion]], index: int, thresholds: Tensor
) -> Tensor:
    """Writes one image's labels. Returns its TALLIES, then the pixels that each class won, and kept."""
    size, classes = originals(stage.voters[0].images).size_at(index), thresholds.shape[1]
    correction = stage.correction
    labels = (
        read_labels(workshop.store, correction.labels, index).copy()
        if correction
        else np.empty(size[::-1], np.uint8)
    )
    totals = torch.zeros(len(TALLIES) + 2 * classes, dtype=torch.long, device=thresholds.device)
    for box, paths in probability_blocks(opinions(index), size):
        votes = _votes(stage, paths)
        winners = [path.max(-1).indices for path in paths]
        winner = votes[0].max(-1).indices if len(paths) > 1 else winners[0]
        if correction:
            given = torch.tensor(labels[box], device=winner.device)
            chosen = corrected_labels(
                votes[0], given, thresholds[0], correction.margin, correction.fill_ignored
            )
        else:
            given = chosen = agreed_labels(list(map(pseudo_labels, votes, thresholds)))
        labels[box] = chosen.byte().cpu().numpy()
        tallies = totals.new_tensor(
            [winner.numel(), (winners[0] == winners[-1]).sum(), (chosen != given).sum()]
        )
        won, kept = (part.flatten().bincount(minlength=IGNORE + 1)[:classes] for part in (winner, chosen))
        totals += torch.cat([tallies, won, kept])
    write_png(numbered(workshop.draft, index), labels)
    return totals


def _summary(stage: Label, totals: Tensor, classes: int) -> Summary:
    (pixels, agreed, changed), won, kept = (
        part.tolist() for part in totals.split([len(TALLIES), classes, classes])
    )
    summary = {"coverage": 100 * sum(kept) / pixels, "predicted_pixels": won, "labelled_pixels": kept}
    if len(stage.voters) > 1:
        summary["agreement"] = 100 * agreed / pixels
    if stage.correction:
        summary["corrected"] = 100 * changed / pixels
    return summary


def _draw(stage: Label, workshop: Workshop) -> None:
    view = stage.voters[0].images

    def column(index: int) -> list[np.ndarray]:
        image = viewable(read_view(workshop.store, view, index), originals(view).white_level)
        return [image, overlay(image, read_stored_labels(workshop.draft, index))]

    write_sheet(workshop.draft / PICTURE, map(column, examples(len(originals(view)))))
