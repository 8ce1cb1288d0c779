"""The `auto` preset: settings chosen from the data's size, the hardware and a time budget.

Choices come from a table of costs and not from timing, so that the same job gets the same stage keys.
Test data has no say in them.
"""

import math
import statistics

from dpl_core.data.check.job import JobData
from dpl_core.disk import is_dir
from dpl_core.plan.auto_cpu import choose_for_a_cpu
from dpl_core.plan.auto_gpu import choose_for_a_gpu
from dpl_core.plan.choices import Choices, Chooser, Workload, multiple_of
from dpl_core.plan.hardware import Hardware
from dpl_core.spec.documents import merge
from dpl_core.spec.job import Job
from dpl_core.spec.presets import PRESETS
from dpl_core.store.models import Description, read_description


def choose(job: Job, data: JobData, hardware: Hardware) -> Choices:
    pick = Chooser(job.given_settings())
    source, target = (
        min(len(files), job.max_images or len(files)) for files in (data.source.files, data.target.files)
    )
    _, size = statistics.median_low((math.prod(file.size), file.size) for file in data.target.files)
    pick("guard", True, "a collapsed model should never be delivered")
    recipe = pick("recipe", "self_training", "on DINOv2, a second network added little for its cost")
    if recipe != "self_training":
        translator = {**PRESETS["compact"]["translator"], "batch": multiple_of(4, hardware.workers)}
        pick.each({f"translator.{key}": value for key, value in translator.items()}, "as under compact")
    else:
        pick("adversarial.weight", 0, "self-training needs no discriminator")
    if job.segmenter.weights and is_dir(job.segmenter.weights):
        _keep_the_network(pick, read_description(job.segmenter.weights))
    for_the_device = choose_for_a_gpu if hardware.device == "cuda" else choose_for_a_cpu
    for_the_device(pick, Workload(source, target, size), hardware)
    return pick.choices


def _keep_the_network(pick: Chooser, model: Description) -> None:
    """Later choices treat these as the job's own settings."""
    network = {
        name: pick(f"segmenter.{name}", getattr(model, name), "that of the model in segmenter.weights")
        for name in ("backbone", "head", "head_width")
    }
    pick.given = merge(pick.given, {"segmenter": network})
