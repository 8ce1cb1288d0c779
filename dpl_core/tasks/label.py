"""`Label`: pseudo labels from one path or both (DPPLG, Eq. 6 and 7), and label correction (Eq. 1)."""

import gzip
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dpl_core.data.images import write_png
from dpl_core.data.pictures import examples, overlay, viewable, write_sheet
from dpl_core.data.tiles import Box
from dpl_core.limits import IGNORE
from dpl_core.method.labels import (
    BINS,
    agreed_labels,
    class_thresholds,
    count_confidences,
    fuse,
    most_confident,
    packed,
    pseudo_labels,
    unpacked,
    vote_against,
    vote_of,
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
from dpl_core.training.team import Team


@dataclass(frozen=True)
class Ballot:
    """All that one image's labels need, but for the thresholds."""

    labels: np.ndarray  # [H, W], for where no vote passes.
    blocks: list[tuple[Box, np.ndarray]]  # Packed votes: [votes, 2, h, w].


@dataclass
class Tally:
    """Counts of pixels."""

    confidences: Tensor  # [votes, C, BINS]
    won: Tensor  # [C]
    kept: Tensor  # [C]
    agreed: Tensor
    changed: Tensor

    @classmethod
    def empty(cls, stage: Label, device: torch.device) -> Self:
        classes = stage.voters[0].model.architecture.classes
        votes = len(stage.voters) if stage.fusion == "joint" else 1
        shapes = ((votes, classes, BINS), (classes,), (classes,), (), ())
        return cls(*(torch.zeros(shape, dtype=torch.long, device=device) for shape in shapes))


@torch.inference_mode()
def label_images(stage: Label, workshop: Workshop) -> Summary:
    """The thresholds depend on every image, so each one's votes wait on disk, and memory stays level."""
    team, images = workshop.team, originals(stage.voters[0].images)
    precision = training_precision(team.device)
    opinions = load_voters(workshop.store, stage.voters, team.device, precision)
    ranked = stage.threshold.quantile is not None
    sample = set(examples(len(images), stage.threshold.max_images or len(images)) if ranked else ())
    shard, tally = team.shard(len(images)), Tally.empty(stage, team.device)

    with tempfile.TemporaryFile(dir=workshop.draft) as file:
        with gzip.open(file, "wb", compresslevel=1) as ballots, autocast(team.device, precision):
            for done, index in enumerate(shard, start=1):
                labels = _given_labels(stage, workshop, index)
                pickle.dump(_poll(stage, opinions(index), labels, tally, index in sample), ballots)
                workshop.progress.step(done, 2 * len(shard))
        thresholds = _thresholds(stage, team.sum(tally.confidences)).to(team.device)
        file.seek(0)
        with gzip.open(file, "rb") as ballots:
            for done, index in enumerate(shard, start=len(shard) + 1):
                write_png(numbered(workshop.draft, index), _decide(pickle.load(ballots), thresholds, tally))
                workshop.progress.step(done, 2 * len(shard))

    summary = _summary(stage, tally, team)  # Also waits for the other workers' files.
    if team.leads:
        _draw(stage, workshop)
    return {"thresholds": thresholds.tolist(), **summary}


def _given_labels(stage: Label, workshop: Workshop, index: int) -> np.ndarray:
    if stage.correction:
        return read_labels(workshop.store, stage.correction.labels, index).copy()
    return np.full(originals(stage.voters[0].images).size_at(index)[::-1], IGNORE, np.uint8)


def _poll(
    stage: Label, opinions: Sequence[Opinion], labels: np.ndarray, tally: Tally, sampled: bool
) -> Ballot:
    blocks = []
    for box, paths in probability_blocks(opinions, (labels.shape[1], labels.shape[0])):
        fused = _fused(stage, paths)
        votes = list(map(vote_of, fused))
        tally.won += _by_class(votes[0].winner, len(tally.won))
        if len(paths) > 1:
            tally.agreed += (vote_of(paths[0]).winner == vote_of(paths[-1]).winner).sum()
        if sampled:
            for histogram, vote in zip(tally.confidences, votes, strict=True):
                count_confidences(histogram, vote)
        if correction := stage.correction:
            given = torch.tensor(labels[box], device=fused[0].device)
            votes = [vote_against(votes[0], fused[0], given, correction.margin, correction.fill_ignored)]
        blocks.append((box, torch.stack([packed(vote, stage.threshold.cap) for vote in votes]).cpu().numpy()))
    return Ballot(labels, blocks)


def _fused(stage: Label, paths: list[Tensor]) -> list[Tensor]:
    """The probabilities that are thresholded: the paths' together, or each one's own."""
    if stage.fusion == "joint":
        return paths
    if stage.fusion == "max":
        return [most_confident(paths)]
    return [fuse(paths, [voter.weight for voter in stage.voters])]


def _thresholds(stage: Label, histograms: Tensor) -> Tensor:
    """[votes, C]"""
    cap, quantile = stage.threshold.cap, stage.threshold.quantile
    if quantile is None:
        return torch.full(histograms.shape[:2], cap)
    return torch.stack([class_thresholds(histogram, cap, quantile) for histogram in histograms])


def _decide(ballot: Ballot, thresholds: Tensor, tally: Tally) -> np.ndarray:
    for box, numbers in ballot.blocks:
        given = torch.tensor(ballot.labels[box], device=thresholds.device)
        votes = map(unpacked, torch.tensor(numbers, device=thresholds.device))
        chosen = agreed_labels([pseudo_labels(*each, given) for each in zip(votes, thresholds, strict=True)])
        tally.kept += _by_class(chosen, len(tally.kept))
        tally.changed += (chosen != given).sum()
        ballot.labels[box] = chosen.byte().cpu().numpy()
    return ballot.labels


def _by_class(labels: Tensor, classes: int) -> Tensor:
    return labels.flatten().bincount(minlength=IGNORE + 1)[:classes]


def _summary(stage: Label, tally: Tally, team: Team) -> Summary:
    won, kept = (team.sum(counts).tolist() for counts in (tally.won, tally.kept))
    agreed, changed = (int(team.sum(count)) for count in (tally.agreed, tally.changed))
    pixels = sum(won)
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
