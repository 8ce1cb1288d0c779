"""Builds each piece of work as a job does it and as the baseline does, on the same weights and tensors."""

import itertools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from dpl_core.bench import plain
from dpl_core.data.check.job import check_job
from dpl_core.data.scenes import write_scenes
from dpl_core.errors import InputError
from dpl_core.networks.building import build_generator
from dpl_core.networks.weights import load_weights, new_segmenter, save_weights
from dpl_core.plan.auto_gpu import BATCH
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.hardware import BASE, SMALL
from dpl_core.plan.stages import Label, Predictor, Threshold, TrainSegmenter
from dpl_core.spec.documents import Document, look_up, merge, resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.keys import Stage
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store
from dpl_core.tasks.inputs import generator_file
from dpl_core.tasks.runner import run_stage
from dpl_core.tasks.train_segmenter import segmenter_spec
from dpl_core.tasks.train_translator import DOMAINS, translator_spec
from dpl_core.training.batches import Batch
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.loop import TrainStep

ON_A_CPU = {"size": [512, 256], "training": {"crop": [512, 256], "batch": 2}, "translator": {"batch": 1}}
DINOV2 = {"cuda": (BASE, 518), "cpu": (SMALL, 224)}  # The first is `auto`'s backbone and crop on 24 GB.
THRESHOLD = Threshold(0.9, 0.3)


@dataclass(frozen=True)
class Pair:
    """One piece of work, as the baseline does it (`plain`) and as a job does it (`tuned`)."""

    what: str
    plain: Callable[[], Any]
    tuned: Callable[[], Any]
    networks: tuple[nn.Module, nn.Module] | None = None  # A training step's plain and tuned networks.


@dataclass(frozen=True)
class Workbench:
    """A `paper-resnet101` and a `vfm-uda` job on generated scenes, whose store holds random networks."""

    plan: Plan
    vfm_uda: Plan
    store: Store
    group: ProcessGroup

    @classmethod
    def build(cls, folder: Path, device: torch.device, settings: Document) -> Self:
        document = {
            "preset": "paper-resnet101",
            "classes": "cityscapes",
            "source": {"images": folder / "source/images", "labels": folder / "source/labels"},
            "target": {"images": folder / "target/images"},
            "segmenter": {"pretrained": False},
        }
        settings = settings | {"consistency": {}}  # The baseline has only the paper's loss terms.
        settings = merge({} if device.type == "cuda" else ON_A_CPU, settings)
        job = resolve_job(merge(document, settings))
        if (job.segmenter.head, job.translator.network) != ("deeplab_v2", "cyclegan") or not job.size:
            raise InputError("--set: the baseline has only DeepLab-V2 and CycleGAN, at a fixed size")
        write_scenes(folder, train=32 if device.type == "cuda" else 4, test=0, size=job.size)
        data = check_job(job).data()
        plans = compile_plan(job, data), compile_plan(_vfm_uda_job(document, device, settings), data)
        bench = cls(*plans, Store(folder / "store"), ProcessGroup(device))
        torch.manual_seed(0)
        for model in (*bench._models().values(), bench.vfm_uda.adaptation.rounds[0].target_model):
            bench._publish(model, SEGMENTER_FILE, _random_segmenter(model))
        generator = build_generator(job.translator.network, job.translator.width)
        bench._publish(bench._stage("dpit"), generator_file("target_to_source"), generator)
        return bench

    def segmenter(self) -> Pair:
        stage = self._stage("round-1/source-path")
        spec, *_ = segmenter_spec(stage, self.store, self.group)
        baseline = plain.SegmenterStep(stage, self._weights()["source"])
        baseline.discriminator.load_state_dict(spec.objective.get_submodule("discriminator").state_dict())
        return self._steps(baseline, TrainStep(spec, self.group), self._batch(stage.training))

    def translator(self) -> Pair:
        stage = self._stage("dpit")
        spec = translator_spec(stage, self.store, self.group)
        baseline = plain.TranslatorStep(stage, self._weights())
        for part in ("generators", "discriminators"):
            baseline.get_submodule(part).load_state_dict(spec.objective.get_submodule(part).state_dict())
        return self._steps(baseline, TrainStep(spec, self.group), self._batch(stage.settings))

    def dinov2(self) -> Pair:
        start, stage = (each.target_model for each in self.vfm_uda.adaptation.rounds[:2])
        spec, *_ = segmenter_spec(stage, self.store, self.group)
        baseline = plain.MeanTeacherStep(stage, self.store.folder(start.key) / SEGMENTER_FILE)
        batch = self._batch(stage.training, (*DOMAINS, "mixed", "masked"))
        batch["mixed_pasted"] = batch["source_labels"] % 2 == 0
        return self._steps(baseline, TrainStep(spec, self.group), batch)

    def labelling(self) -> Pair:
        model, files = self._models()["target"], self._files()
        stage = Label("labels", (Predictor(model, self.plan.data.target),), THRESHOLD)

        def baseline() -> None:
            segmenter = plain.DeepLab(model.architecture, self._weights()["target"]).to(files.device).eval()
            plain.label(segmenter, files, THRESHOLD.cap, THRESHOLD.quantile or 0)

        return Pair(self._images(), baseline, lambda: self._run(stage))

    def translation(self) -> Pair:
        stage, files = self._stage("dpit/target-to-source"), self._files()
        weights = self.store.folder(stage.translator.key) / generator_file(stage.direction)

        def baseline() -> None:
            generator = load_weights(plain.Generator(stage.translator.settings.width), weights)
            plain.translate(generator.to(files.device), files)

        return Pair(self._images(), baseline, lambda: self._run(stage))

    def _steps(self, baseline: nn.Module, take_step: TrainStep, batch: Batch) -> Pair:
        """Pairs two training steps. Each gets the batch in the memory layout of its own loader."""
        baseline.to(self.group.device)
        planar = {name: tensor.contiguous() for name, tensor in batch.items()}
        count, _, height, width = batch["source_images"].shape
        what, networks = f"{count} + {count} of {width}x{height}", (baseline, take_step.spec.objective)
        steps = itertools.count()  # A teacher follows its model only once a step.
        return Pair(what, lambda: baseline(planar), lambda: take_step(batch, next(steps)), networks)

    def _batch(self, settings: Any, views: Sequence[str] = DOMAINS) -> Batch:
        shape, batch = (settings.batch, *settings.crop[::-1]), {}
        for view in views:
            batch[f"{view}_images"] = torch.rand(*shape, 3).permute(0, 3, 1, 2)
            batch[f"{view}_labels"] = torch.randint(len(self.plan.job.classes), shape, dtype=torch.uint8)
        return {name: tensor.to(self.group.device) for name, tensor in batch.items()}

    def _run(self, stage: Stage) -> None:
        shutil.rmtree(self.store.folder(stage.key), ignore_errors=True)
        run_stage(stage, self.store, self.group)

    def _publish(self, stage: Stage, name: str, network: nn.Module) -> None:
        with self.store.draft() as draft:
            save_weights(network, draft / name)
            self.store.publish(stage, draft, {})

    def _stage(self, name: str) -> Any:
        return next(stage for stage in self.plan.stages if stage.name == name)

    def _models(self) -> dict[str, TrainSegmenter]:
        warm = self.plan.adaptation.rounds[0]
        return {"source": warm.source_model, "target": warm.target_model}

    def _weights(self) -> dict[str, Path]:
        return {
            domain: self.store.folder(model.key) / SEGMENTER_FILE for domain, model in self._models().items()
        }

    def _files(self) -> plain.Files:
        target = self.plan.data.target
        return plain.Files(
            [target.folder / file.name for file in target.files], self.store.root, self.group.device
        )

    def _images(self) -> str:
        return "{} of {}x{}".format(len(self.plan.data.target), *self.plan.data.target.size_at(0))


def _vfm_uda_job(document: Document, device: torch.device, settings: Document) -> Job:
    """Of the user's settings, only the batch applies to it."""
    backbone, side = DINOV2[device.type]
    own = {
        "preset": "vfm-uda",
        "segmenter": {"backbone": backbone.name},
        "training": {"crop": [side, side], "batch": look_up(settings, "training.batch", BATCH)},
        "consistency": {"confidence": 0},  # A random teacher's labels would else give no gradients.
    }
    return resolve_job(merge(document, own))


@torch.no_grad()
def _random_segmenter(stage: TrainSegmenter) -> nn.Module:
    """Builds a segmenter with realistic activations: timm's zeros would make most gradients vanish."""
    segmenter = new_segmenter(stage.architecture, None)
    for layer in segmenter.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.clamp_(min=0.2)
            layer.momentum = None
    segmenter(torch.rand(2, 3, 96, 96))
    return segmenter
