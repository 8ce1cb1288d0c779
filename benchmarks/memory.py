"""The peak GPU memory of each preset's largest steps at full size, counted on fake tensors. It needs no GPU.

Each card gets the fit that a job's dry run would find. The CUDA context and cuDNN's workspace are left out.
"""

import tempfile
import weakref
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dpl_core.data.check.job import check_job
from dpl_core.data.scenes import write_scenes
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.cyclegan import InstanceNorm
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.resolve import resolve_plan
from dpl_core.plan.stages import TrainSegmenter, TrainTranslator
from dpl_core.spec.documents import resolve_job
from dpl_core.store.stages import Store
from dpl_core.tasks import train_segmenter, train_translator
from dpl_core.tasks.dry_run import USABLE_SHARE
from dpl_core.training import loop, segmenter_objective
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import Fit, fits_to_try

CPU = ProcessGroup(torch.device("cpu"))
CASES = [("auto", 16), ("auto", 24), ("auto", 80), ("vfm-uda", 80), ("paper-resnet101", 16)]


class PeakMemory(TorchDispatchMode):
    """Adds up the storages that operators return, for as long as each lives."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: dict[int, int] = {}
        self.bytes = self.peak = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        for storage in (
            each.untyped_storage() for each in tree_leaves(outputs) if isinstance(each, torch.Tensor)
        ):
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.bytes)
        return outputs

    def _free(self, identity: int) -> None:
        self.bytes -= self.alive.pop(identity)


def cityscapes_plan(scenes: Path, preset: str, card: int) -> Plan:
    source = {"images": scenes / "source/images", "labels": scenes / "source/labels"}
    job = resolve_job(
        {
            "preset": preset,
            "classes": "cityscapes",
            "source": source,
            "target": {"images": scenes / "target/images"},
        }
    )
    data = check_job(job).data()
    data = replace(data, source=data.source.subset([0] * 24_966), target=data.target.subset([0] * 2975))
    return resolve_plan(job, data, lambda: Hardware("cuda", True, 8, card, 1))[0]


@cache
def peak_bytes(stage: TrainSegmenter | TrainTranslator, fit: Fit) -> int:
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        PeakMemory() as memory,
        patch.object(loop, "training_precision", lambda _: torch.bfloat16),
        patch.object(
            train_segmenter, "stored_segmenter", lambda _, start: build_segmenter(start.architecture)
        ),
        patch.object(train_segmenter, "on_device", lambda network, _: network),
        patch.object(train_translator, "on_device", lambda network, _: network),
        patch.object(
            train_translator,
            "frozen_segmenter",
            lambda _, model, device: build_segmenter(model.architecture).eval().requires_grad_(False),
        ),
        # timm reads its drop-path rates, which are all zero, from a tensor.
        patch.multiple(torch.Tensor, item=lambda _: 0.0, tolist=lambda rates: [0.0] * len(rates)),
        patch.object(torch.Tensor, "__deepcopy__", lambda tensor, _: tensor.detach().clone()),  # The teacher.
        # These two take the way that they take on a GPU.
        patch.object(InstanceNorm, "forward", lambda _, maps: F.instance_norm(maps)),
        patch.object(
            segmenter_objective,
            "upsample_by_products",
            lambda maps, like: segmenter_objective.upsample(maps.float(), like),
        ),
    ):
        if isinstance(stage, TrainSegmenter):
            spec, settings = train_segmenter.segmenter_spec(stage, Store(Path()), CPU)[0], stage.training
        else:
            spec, settings = train_translator.translator_spec(stage, Store(Path()), CPU), stage.settings
        shape, batch = (settings.batch, *settings.crop[::-1]), {}
        for view in ("source", "target", "mixed", "masked"):
            batch[f"{view}_images"] = torch.zeros(shape[0], 3, *shape[1:])
            batch[f"{view}_labels"] = torch.zeros(shape, dtype=torch.uint8)
        batch["mixed_pasted"] = torch.zeros(shape, dtype=torch.bool)
        step = loop.TrainStep(spec, CPU, fit)
        for number in range(2):
            step(batch, number)
    return memory.peak


def main(scenes: Path) -> None:
    write_scenes(scenes, train=1, test=0, size=(2048, 1024))
    for preset, card in CASES:
        plan = cityscapes_plan(scenes, preset, card)
        for stage in (each for each in plan.stages if each.name in ("round-1/target-path", "dpit")):
            settings = stage.training if isinstance(stage, TrainSegmenter) else stage.settings
            fit = next(
                each
                for each in fits_to_try(settings.batch)
                if peak_bytes(stage, each) <= USABLE_SHARE * card * 1e9
            )
            network = f"{plan.job.segmenter.backbone}, {settings.batch} x {settings.crop}"
            peak = f"{peak_bytes(stage, fit) / 1e9:.1f} GB, as {fit}"
            print(f"{preset}, {card} GB, {stage.name} ({network}): {peak}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
