"""Applies a model to a folder, to write masks for its images or to score it against its labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dpl_core.background import pipelined
from dpl_core.data.check.survey import Progress, survey
from dpl_core.data.formats.georeference import require_sidecars_inside
from dpl_core.data.formats.images import size_of
from dpl_core.data.formats.intensity import scaling_problem
from dpl_core.data.formats.listing import Listing, Roots, list_pictures
from dpl_core.data.formats.pairing import by_stem
from dpl_core.data.formats.predictions import (
    is_prediction,
    mask_files,
    without_predictions,
    write_mask,
    write_prediction,
)
from dpl_core.data.formats.problems import Fault, Faults, FileError
from dpl_core.data.pictures import overlay, viewable
from dpl_core.data.sets import HeldOutLabels
from dpl_core.disk import exists
from dpl_core.errors import InputError
from dpl_core.method.metrics import confusion_matrix, score, scored_indexes
from dpl_core.model.load import Model
from dpl_core.networks.inference import Prediction, classify, predicted_in_batches
from dpl_core.spec.buckets import as_path
from dpl_core.spec.data import LabelledData
from dpl_core.spec.job import require_classes
from dpl_core.store.files import replacing


def predict_folder(
    model: Model,
    images: Path,
    out: Path,
    *,
    overlays: Path | None = None,
    dual: bool = False,
    scale: float | None = None,
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Writes a mask for each image. An unreadable one is listed under `problems`, and stops no other."""
    if dual:
        model.require_second_path()
    listing = images_to_predict(as_path(images))
    _refuse_clashes(listing, [out, overlays] if overlays else [out])
    problems: list[str] = []
    outcomes = write_masks(model, listing, out, overlays=overlays, dual=dual, scale=scale)
    for done, problem in enumerate(outcomes, start=1):
        problems += [problem] if problem else []
        progress(done, len(listing.names))
    written = len(listing.names) - len(problems)
    return {"images": written, "out": str(out), "classes": model.classes, "problems": problems}


def images_to_predict(images: Path, roots: Roots = None) -> Listing:
    """Lists the images, and refuses two whose masks would have the same name."""
    listing, faults = without_predictions(list_pictures(images, roots)), Faults()
    for name, *twins in by_stem(listing.names).values():
        if twins:
            faults.add(listing.folder / name, FileError(Fault.SAME_NAME, ", ".join(twins)))
    if problems := faults.problems():
        raise InputError(*problems)
    require_sidecars_inside(listing, roots)
    return listing


@torch.inference_mode()
def write_masks(
    model: Model,
    images: Listing,
    out: Path,
    *,
    overlays: Path | None = None,
    dual: bool = False,
    scale: float | None = None,
) -> Iterator[str | None]:
    """Yields for each image, in order, None once its mask is whole at `mask_path`, or why it has none."""

    def read(name: str) -> tuple[tuple[str, np.ndarray | str], list[Prediction]]:
        try:
            pixels, predictions = _predictions(model, images.folder / name, dual, scale)
        except InputError as error:
            return (name, str(error)), []
        return (name, pixels), predictions

    def write(outcome: tuple[str, np.ndarray, np.ndarray] | str) -> str | None:
        if isinstance(outcome, str):
            return outcome
        name, pixels, labels = outcome
        if overlays:
            _write(
                mask_path(overlays, name), overlay(viewable(pixels, model.description.white_level), labels)
            )
        try:
            write_mask(mask_path(out, name), labels, images.folder / name)
        except InputError as error:
            return str(error)
        return None

    each = _mapper(dual, scale)
    outcomes = (
        pixels if isinstance(pixels, str) else (name, pixels, classify(predictions, size_of(pixels)))
        for (name, pixels), predictions in predicted_in_batches(each(read, images.names), model.device)
    )
    yield from each(write, outcomes)


@torch.inference_mode()
def evaluate_model(
    model: Model,
    data: LabelledData,
    *,
    dual: bool = False,
    scale: float | None = None,
    score_classes: Sequence[str] | None = None,
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Scores a model on labelled data, in the way that a job scores its `test` block."""
    classes = model.classes
    try:
        require_classes("score_classes", tuple(score_classes or ()), classes)
        if isinstance(data.mapping, dict):
            require_classes("mapping", tuple(data.mapping.values()), (*classes, "ignore"))
    except ValueError as error:
        raise InputError(str(error)) from None
    binary = model.description.binary_masks
    if data.bands:
        model = replace(model, description=model.description.model_copy(update={"bands": data.bands}))
    found = survey(
        data,
        classes,
        binary=binary,
        bands=model.description.bands,
        progress=lambda done, total: progress(done, 2 * total),
    )
    if found.problems:
        raise InputError(*found.problems)
    black, white = model.scaling.limits
    # A model that records its images' size was also scaled so that they filled a quarter of its range.
    least_span = (white - black) / 12 if model.description.largest_image else 0
    if problem := scaling_problem(found.sample_range, model.scaling, least_span):
        raise InputError(problem)
    scored = [
        index for index in scored_indexes(classes, score_classes) if found.pixels and found.pixels[index]
    ]
    if not scored:
        raise InputError("none of 'score_classes' occurs in the masks; list a class that does")

    truth = found.labels(HeldOutLabels, model.scaling)
    confusion = np.zeros((len(classes), len(classes) + 1), np.int64)

    def read(index: int) -> tuple[np.ndarray, list[Prediction]]:
        path = truth.images.folder / truth.images.files[index].name
        return truth.read(index), _predictions(model, path, dual, scale)[1]

    loaded = _mapper(dual, scale)(read, range(len(truth.files)))
    for index, (labels, predictions) in enumerate(predicted_in_batches(loaded, model.device)):
        confusion += confusion_matrix(labels, classify(predictions, size_of(labels)), len(classes))
        progress(len(truth.files) + index + 1, 2 * len(truth.files))
    return {
        **score(confusion, classes, scored),
        "scored_classes": [classes[index] for index in scored],
        "images": len(truth.files),
        "notes": found.notes,
        "skipped": found.skipped,
    }


def _mapper(dual: bool, scale: float | None) -> Callable[..., Iterator[Any]]:
    """Works ahead in threads, unless reading runs the translator or the images may be huge mosaics."""
    return map if dual or scale else pipelined


def _predictions(
    model: Model, path: Path, dual: bool, scale: float | None
) -> tuple[np.ndarray, list[Prediction]]:
    pixels = model.pixels_of(path)
    try:
        return pixels, model.predictions(pixels, dual=dual, scale=scale)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _refuse_clashes(listing: Listing, folders: list[Path]) -> None:
    if len({folder.resolve() for folder in (listing.folder, *folders)}) <= len(folders):
        raise InputError("the images, --out and --overlays must be different folders")
    out, *overlays = folders
    masks = (
        path for name in listing.names for path in mask_files(mask_path(out, name), listing.folder / name)
    )
    for path in chain(
        masks if exists(out) else (),
        (mask_path(folder, name) for folder in overlays for name in listing.names),
    ):
        if exists(path) and not is_prediction(path, unedited=True):
            raise InputError(
                f"{path} exists and is not an earlier prediction, or was edited; choose another folder"
            )


def mask_path(folder: Path, name: str) -> Path:
    return (folder / name).with_suffix(".png")


def _write(path: Path, pixels: np.ndarray) -> None:
    with replacing(path) as draft:
        write_prediction(draft, pixels)
