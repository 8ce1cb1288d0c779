"""Checks the file or model folder that a job names as `segmenter.weights`."""

from dpl_core.disk import is_dir, is_file
from dpl_core.errors import InputError
from dpl_core.spec.job import Job
from dpl_core.store.models import Description, read_description


def require_usable_start(job: Job) -> None:
    """Checks `segmenter.weights` as far as is possible before they are loaded and `auto` is resolved."""
    path = job.segmenter.weights
    assert path
    model = read_description(path) if is_dir(path) else None
    if not (model or is_file(path)):
        raise InputError(f"{path} is not a file; name a backbone's file or a model's folder")
    if job.steps.source == 0 and not (model and model.head_trained):
        raise InputError(f"{path} holds no trained head, so steps.source cannot be 0")
    if model and not model.has_classes(job.classes):
        raise InputError(f"the job's classes differ from the model's, which are {', '.join(model.classes)}")
    if model and job.preset != "auto":
        require_same_network(job, model)


def require_same_network(job: Job, model: Description) -> None:
    """Refuses a model of another network, since the job's other settings suit the network that it names."""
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
