"""The baseline: the published networks and steps in float32, NCHW and eager mode, from stock layers.

It has none of the released programs' waste, such as gradients for fixed weights. Its tensors have the
product's names, so that both start from the same weights.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from dpl_core.limits import IGNORE
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.cyclegan import InstanceNorm, ResidualGenerator, normalised_patch_discriminator
from dpl_core.networks.discriminators import output_discriminator
from dpl_core.networks.weights import load_weights
from dpl_core.plan.stages import TrainSegmenter, TrainTranslator
from dpl_core.spec.architecture import Architecture
from dpl_core.training.batches import Batch
from dpl_core.training.loop import Losses


class DeepLab(nn.Module):
    """timm's dilated ResNet and four convolutions, which give logits at an eighth of the size."""

    def __init__(self, architecture: Architecture, weights: Path) -> None:
        super().__init__()
        self.parts = load_weights(build_segmenter(architecture), weights)

    def forward(self, images: Tensor) -> Tensor:
        features = self.parts.backbone.forward_features(self.parts.normalised(images))
        first, *others = (branch(features) for branch in self.parts.head.get_submodule("branches").children())
        return sum(others, first)


class Generator(nn.Module):
    """CycleGAN's generator, for images in [-1, 1]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = _with_stock_norms(ResidualGenerator(width).layers)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).tanh()


def _with_stock_norms(network: nn.Module) -> nn.Module:
    """Puts torch's own instance norm in place of the product's faster one."""
    for (_, convolution), (name, layer) in pairwise(list(network.named_modules())):
        if isinstance(layer, InstanceNorm):
            network.set_submodule(name, nn.InstanceNorm2d(convolution.out_channels))
    return network


class SegmenterStep(nn.Module):
    """Eq. 8: the segmenter's passes with the discriminator held fixed, and then the discriminator's."""

    def __init__(self, stage: TrainSegmenter, weights: Path) -> None:
        super().__init__()
        assert stage.target
        self.adversarial, training = stage.target.adversarial, stage.training
        self.segmenter = DeepLab(stage.architecture, weights)
        self.discriminator = output_discriminator(stage.architecture.classes, self.adversarial.width)
        for layer in self.segmenter.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.requires_grad_(False)
        parts, rate = self.segmenter.parts, training.learning_rate
        groups: list[dict[str, Any]] = [
            {"params": [each for each in parts.backbone.parameters() if each.requires_grad]},
            {"params": parts.head.parameters(), "lr": rate * training.head_multiplier},
        ]
        self.optimizers = [
            torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=training.weight_decay),
            torch.optim.Adam(self.discriminator.parameters(), self.adversarial.learning_rate, (0.9, 0.99)),
        ]

    def forward(self, batch: Batch) -> Losses:
        self.zero_grad()
        losses, logits = {}, {}
        for side in ("source", "target"):
            images, labels = batch[f"{side}_images"], batch[f"{side}_labels"].long()
            logits[side] = _upsampled(self.segmenter(images), images)
            loss = losses[side] = F.cross_entropy(logits[side], labels, ignore_index=IGNORE)
            if side == "target":
                with _fixed(self.discriminator):
                    losses["adversarial"] = self.adversarial.weight * self._domain_loss(logits[side], 0)
                loss = loss + losses["adversarial"]
            loss.backward()
        on_each = (
            self._domain_loss(logits["source"].detach(), 0),
            self._domain_loss(logits["target"].detach(), 1),
        )
        losses["discriminator"] = (on_each[0] + on_each[1]) / 2
        losses["discriminator"].backward()
        for optimizer in self.optimizers:
            optimizer.step()
        return losses

    def _domain_loss(self, logits: Tensor, domain: int) -> Tensor:
        scores = self.discriminator(logits.softmax(1))
        return F.binary_cross_entropy_with_logits(scores, torch.full_like(scores, domain))


class TranslatorStep(nn.Module):
    """Eq. 4 and Eq. 5: CycleGAN with four perceptual terms, and then its discriminators, with no pool."""

    def __init__(self, stage: TrainTranslator, weights: dict[str, Path]) -> None:
        super().__init__()
        assert stage.perception
        self.settings, self.perception = stage.settings, stage.perception
        width, architecture = stage.settings.width, stage.perception.source_model.architecture
        self.generators = nn.ModuleDict(
            {way: Generator(width) for way in ("source_to_target", "target_to_source")}
        )
        self.discriminators = nn.ModuleDict(
            {domain: _with_stock_norms(normalised_patch_discriminator(width)) for domain in weights}
        )
        self.segmenters = nn.ModuleDict(
            {domain: DeepLab(architecture, file) for domain, file in weights.items()}
        )
        self.segmenters.eval().requires_grad_(False)
        self.optimizers = [
            torch.optim.Adam(each.parameters(), stage.settings.learning_rate, (0.5, 0.999))
            for each in (self.generators, self.discriminators)
        ]

    def forward(self, batch: Batch) -> Losses:
        self.zero_grad()
        real = {domain: batch[f"{domain}_images"] * 2 - 1 for domain in ("source", "target")}
        with _fixed(self.discriminators):
            fake_target, one_way = self._direction(real["source"], "source", "target")
            fake_source, other_way = self._direction(real["target"], "target", "source")
        losses = {name: one_way[name] + other_way[name] for name in one_way}
        torch.stack(list(losses.values())).sum().backward()
        judged = [
            _squared(self.discriminators[domain](real[domain]), 1)
            + _squared(self.discriminators[domain](fake), 0)
            for domain, fake in (("target", fake_target.detach()), ("source", fake_source.detach()))
        ]
        losses["discriminator"] = (judged[0] + judged[1]) / 2
        losses["discriminator"].backward()
        for optimizer in self.optimizers:
            optimizer.step()
        return losses

    def _direction(self, real: Tensor, home: str, away: str) -> tuple[Tensor, Losses]:
        def read(domain: str, images: Tensor) -> Tensor:
            return F.instance_norm(self.segmenters[domain]((images + 1) / 2))

        homeward = self.generators[f"{away}_to_{home}"]
        fake = self.generators[f"{home}_to_{away}"](real)
        back, reference = homeward(fake), read(home, real)
        return fake, {
            "gan": _squared(self.discriminators[away](fake), 1),
            "cycle": self.settings.cycle_weight * F.l1_loss(back, real),
            "identity": self.settings.identity_weight * F.l1_loss(homeward(real), real),
            "perceptual": self.perception.weight * F.mse_loss(read(away, fake), reference),
            "perceptual_cycle": self.perception.reconstruction_weight
            * F.mse_loss(read(home, back), reference),
        }


class MeanTeacherStep(nn.Module):
    """VFM-UDA: an averaged teacher labels the target, and the model learns from three views in turn."""

    def __init__(self, stage: TrainSegmenter, weights: Path) -> None:
        super().__init__()
        assert stage.target
        self.settings, training = stage.target.consistency, stage.training
        self.segmenter = load_weights(build_segmenter(stage.architecture), weights)
        self.teacher = copy.deepcopy(self.segmenter).eval().requires_grad_(False)
        for layer in self.segmenter.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        self.optimizer = torch.optim.AdamW(self.segmenter.parameters(), training.learning_rate)

    def forward(self, batch: Batch) -> Losses:
        self.zero_grad()
        with torch.no_grad():
            for own, latest in zip(self.teacher.parameters(), self.segmenter.parameters(), strict=True):
                own.lerp_(latest, 1 - self.settings.teacher)
            images = batch["target_images"]
            mirrored = _full_size(self.teacher, images.flip(3)).softmax(1).flip(3)
            confidence, pseudo = ((_full_size(self.teacher, images).softmax(1) + mirrored) / 2).max(1)
            weight = (confidence >= self.settings.confidence).float().mean((1, 2), keepdim=True)
        labels, pasted = batch["source_labels"].long(), batch["mixed_pasted"]
        views: dict[str, tuple[Tensor, Tensor, Tensor | float]] = {
            "source": (batch["source_images"], labels, 1.0),
            "target": (batch["mixed_images"], labels.where(pasted, pseudo), torch.where(pasted, 1.0, weight)),
            "masked": (batch["masked_images"], pseudo, weight),
        }
        losses = {}
        for name, (images, wanted, weights) in views.items():
            logits = _full_size(self.segmenter, images)
            losses[name] = (F.cross_entropy(logits, wanted, reduction="none") * weights).mean()
            losses[name].backward()
        self.optimizer.step()
        return losses


@dataclass(frozen=True)
class Files:
    """Images at the working size, and a folder for what is made of them."""

    images: list[Path]
    out: Path
    device: torch.device

    def read(self) -> Iterator[Tensor]:
        for path in self.images:
            with Image.open(path) as file:
                pixels = torch.tensor(np.asarray(file), device=self.device)
            yield pixels.permute(2, 0, 1)[None].contiguous() / 255

    def write(self, index: int, pixels: np.ndarray) -> None:
        Image.fromarray(pixels).save(self.out / f"{index}.png", compress_level=1)


@torch.inference_mode()
def label(segmenter: DeepLab, files: Files, cap: float, quantile: float) -> None:
    """Makes pseudo labels in one pass, with every pixel's class and confidence kept in memory."""
    winners, confidences = [], []
    for images in files.read():
        confidence, winner = _upsampled(segmenter(images).softmax(1), images)[0].max(0)
        winners.append(winner.byte().cpu().numpy())
        confidences.append(confidence.cpu().numpy())
    labels, sure = np.stack(winners), np.stack(confidences)
    for index in np.unique(labels):
        won = labels == index
        ranked = np.sort(sure[won])
        labels[won & (sure < min(cap, ranked[min(round(quantile * len(ranked)), len(ranked) - 1)]))] = IGNORE
    for index, each in enumerate(labels):
        files.write(index, each)


@torch.inference_mode()
def translate(generator: Generator, files: Files) -> None:
    for index, images in enumerate(files.read()):
        translated = (generator(images * 2 - 1)[0].permute(1, 2, 0) + 1) * 127.5
        files.write(index, translated.round().byte().cpu().numpy())


@contextmanager
def _fixed(network: nn.Module) -> Iterator[None]:
    network.requires_grad_(False)
    yield
    network.requires_grad_(True)


def _upsampled(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[-2:], mode="bilinear", align_corners=True)


def _full_size(segmenter: nn.Module, images: Tensor) -> Tensor:
    return F.interpolate(segmenter(images), images.shape[-2:], mode="bilinear")


def _squared(scores: Tensor, wanted: int) -> Tensor:
    return (scores - wanted).square().mean()
