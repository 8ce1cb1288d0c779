"""The network that a job trains, and the weights that it starts from."""

import hashlib
from pathlib import Path

from dpl_core.errors import InputError
from dpl_core.plan.presets import PINNED_REVISIONS
from dpl_core.plan.spec import Job
from dpl_core.plan.stages import Architecture, FileWeights, HubWeights, InitialWeights, ModelWeights
from dpl_core.store.models import SEGMENTER_FILE, Description, read_description


def starting_point(job: Job) -> tuple[Architecture, InitialWeights]:
    settings = job.segmenter
    architecture = Architecture(settings.backbone, settings.head_width, len(job.classes), settings.head)
    if settings.weights and settings.weights.is_dir():
        model, file = read_description(settings.weights), settings.weights / SEGMENTER_FILE
        _require_same_network(job, model)
        return model.architecture, ModelWeights(file_digest(file), file, model.head_trained)
    if settings.weights:
        return architecture, FileWeights(file_digest(settings.weights), settings.weights)
    if settings.pretrained:
        return architecture, HubWeights(settings.revision or PINNED_REVISIONS.get(settings.backbone, "main"))
    return architecture, None


def require_usable_start(job: Job) -> None:
    """What can be said of `segmenter.weights` without reading them, and before `auto` has chosen."""
    path = job.segmenter.weights
    assert path
    model = read_description(path) if path.is_dir() else None
    if not (model or path.is_file()):
        raise InputError(f"{path} is not a file; name a backbone's file or a model's folder")
    if job.steps.source == 0 and not (model and model.head_trained):
        raise InputError(f"{path} holds no trained head, so steps.source cannot be 0")
    if model and not model.has_classes(job.classes):
        raise InputError(f"the job's classes differ from the model's, which are {', '.join(model.classes)}")
    if model and job.preset != "auto":
        _require_same_network(job, model)


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _require_same_network(job: Job, model: Description) -> None:
    """A job's other settings suit the network that it names, so the model's is never taken unasked."""
    own, theirs = (
        (each.backbone.partition(".")[0], each.head, each.head == "light" and each.head_width)
        for each in (job.segmenter, model)
    )
    if own != theirs:
        raise InputError(
            f"{job.segmenter.weights} holds another network than the job's. Use a preset that suits it, "
            f"or set segmenter: {{backbone: {model.backbone}, head: {model.head}, "
            f"head_width: {model.head_width}}}"
        )
