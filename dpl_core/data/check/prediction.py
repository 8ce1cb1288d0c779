"""Checks a prediction's model and paths. It reads no images, so it is quick enough to run at submission."""

from pathlib import Path

from dpl_core.data.formats.listing import Roots, require_present
from dpl_core.disk import exists
from dpl_core.errors import BucketError, InputError
from dpl_core.spec.buckets import BucketPath
from dpl_core.spec.prediction import Prediction
from dpl_core.store.models import (
    DESCRIPTION_FILE,
    GENERATOR_FILE,
    SEGMENTER_FILE,
    SOURCE_SEGMENTER_FILE,
    read_description,
)


def model_files(model: Path, *, dual: bool = False) -> list[Path]:
    """Returns the files of a model's folder that are read to load it."""
    second_path = (SOURCE_SEGMENTER_FILE, GENERATOR_FILE) if dual else ()
    return [model / name for name in (DESCRIPTION_FILE, SEGMENTER_FILE, *second_path)]


def require_prediction_paths(prediction: Prediction, roots: Roots) -> None:
    problems = []
    try:
        _require_model(prediction.model, prediction.dual, roots)
    except (InputError, BucketError) as error:
        problems.append(f"model: {error}")
    try:
        require_present(prediction.images, roots)
    except (InputError, BucketError) as error:
        problems.append(f"images: {error}")
    if problems:
        raise InputError(*problems)


def _require_model(model: Path, dual: bool, roots: Roots) -> None:
    if isinstance(model, BucketPath):
        raise InputError("a model is not read from a bucket; name job:ID, or copy it and use --upload")
    require_present(model, roots)
    if exists(model / DESCRIPTION_FILE):  # Otherwise `read_description` says what is wrong.
        require_present(model / DESCRIPTION_FILE, roots)
    description = read_description(model)
    if not description.head_trained:
        raise InputError(f"{model} has no trained head, so it serves only as a job's segmenter.weights")
    if dual and not description.dual:
        raise InputError(f"{model} has one path only, so it cannot predict with both; remove 'dual'")
    for file in model_files(model, dual=dual):
        require_present(file, roots)
