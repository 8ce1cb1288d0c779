"""The network that a job trains, and the weights that it starts from."""

from dataclasses import replace

from dpl_core.data.check.weights import require_same_network
from dpl_core.disk import is_dir
from dpl_core.plan.stages import FileWeights, HubWeights, InitialWeights, ModelWeights
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.job import Job
from dpl_core.spec.presets import PINNED_REVISIONS
from dpl_core.store.files import file_digest
from dpl_core.store.models import SEGMENTER_FILE, read_description


def starting_point(job: Job) -> tuple[Architecture, InitialWeights]:
    settings = job.segmenter
    window = job.training.crop if settings.windows else None
    architecture = Architecture(
        settings.backbone, settings.head_width, len(job.classes), settings.head, attention_window=window
    )
    if settings.weights and is_dir(settings.weights):
        model, file = read_description(settings.weights), settings.weights / SEGMENTER_FILE
        require_same_network(job, model)
        architecture = replace(model.architecture, attention_window=window)
        return architecture, ModelWeights(file_digest(file), file, model.head_trained)
    if settings.weights:
        return architecture, FileWeights(file_digest(settings.weights), settings.weights)
    if settings.pretrained:
        return architecture, HubWeights(settings.revision or PINNED_REVISIONS.get(settings.backbone, "main"))
    return architecture, None
