"""The one segmentation step: Eq. 2 and 8, and the later methods' variations on their target side."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.method.losses import SOURCE, TARGET, domain_loss, segmentation_loss
from dpl_core.networks.discriminators import held_fixed
from dpl_core.networks.heads import upsample
from dpl_core.networks.segmenter import BatchNorm
from dpl_core.spec.settings import Consistency
from dpl_core.training.batches import Batch
from dpl_core.training.loop import Losses
from dpl_core.training.teacher import Teacher


class SegmenterObjective(nn.Module):
    def __init__(
        self,
        segmenter: nn.Module,
        discriminator: nn.Module | None = None,
        adversarial_weight: float = 0.0,
        consistency: Consistency | None = None,
        class_weights: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.segmenter, self.discriminator = segmenter, discriminator
        self.adversarial_weight, self.class_weights = adversarial_weight, class_weights
        self.consistency = consistency or Consistency()
        self.teacher = Teacher(segmenter, self.consistency.teacher) if self.consistency.teacher else None

    def forward(self, batch: Batch, step: int) -> Losses:
        # The domains go through apart, source first, so that each is normalised by its own statistics.
        source = _logits(self.segmenter, batch, "source")
        # Only true labels are weighed: on pseudo labels, weights fatten rare classes round by round.
        losses = {"source": segmentation_loss(source, batch["source_labels"], self.class_weights)}
        if "target_images" not in batch:
            return losses
        labels, trust = self._pseudo_labels(batch, step)
        mixing = "mixed_images" in batch and labels is not None
        if not mixing or self.discriminator is not None:
            target = _logits(self.segmenter, batch, "target")
        if mixing:
            pasted = batch["mixed_pasted"]
            losses["target"] = segmentation_loss(
                _logits(self.segmenter, batch, "mixed"),
                torch.where(pasted, batch["source_labels"], labels),
                trust=torch.where(pasted, 1.0, trust),
            )
        elif labels is not None:
            losses["target"] = segmentation_loss(target, labels, trust=trust)
        if "masked_images" in batch and labels is not None:
            with _statistics_kept(self.segmenter):
                masked = _logits(self.segmenter, batch, "masked")
            losses["masked"] = segmentation_loss(masked, labels, trust=trust)
        if self.discriminator is not None:
            losses |= self._adversarial(self.discriminator, source, target)
        return losses

    @torch.no_grad()
    def _pseudo_labels(self, batch: Batch, step: int) -> tuple[Any, Any]:
        """Stored labels, if the stage has any. A teacher's are trusted by their share of confident pixels."""
        if "target_labels" in batch or self.teacher is None:
            return batch.get("target_labels"), 1.0
        self.teacher.follow(self.segmenter, step)
        confidence, labels = _logits(self.teacher.network, batch, "target").softmax(1).max(1)
        return labels, (confidence >= self.consistency.confidence).float().mean()

    def _adversarial(self, discriminator: nn.Module, source: Tensor, target: Tensor) -> Losses:
        target = target.softmax(1)
        fooling = domain_loss(held_fixed(discriminator, target), SOURCE)
        on_source = domain_loss(discriminator(source.detach().softmax(1)), SOURCE)
        on_target = domain_loss(discriminator(target.detach()), TARGET)
        return {
            "adversarial": self.adversarial_weight * fooling,
            "discriminator": (on_source + on_target) / 2,
        }


@torch.no_grad()
def calibrate(segmenter: nn.Module, batches: Iterable[Batch]) -> None:
    """AdaBN: the target's statistics replace the source's in each batch norm that is not frozen."""
    for layer in segmenter.modules():
        if isinstance(layer, BatchNorm) and layer.training:
            layer.reset_running_stats()
            layer.momentum = None  # A plain mean over the batches.
        else:
            layer.training = False  # No dropout, as in prediction.
    for batch in batches:
        _logits(segmenter, batch, "target")


@contextmanager
def _statistics_kept(segmenter: nn.Module) -> Iterator[None]:
    """Masked images are mostly grey, and prediction must not be normalised as they are."""
    momenta = {layer: layer.momentum for layer in segmenter.modules() if isinstance(layer, BatchNorm)}
    for layer in momenta:
        layer.momentum = 0.0
    yield
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def _logits(segmenter: nn.Module, batch: Batch, view: str) -> Tensor:
    images = batch[f"{view}_images"]
    logits = segmenter(images, _features(batch, view)) if "source_features" in batch else segmenter(images)
    logits = logits.float().contiguous()  # Now, since the loss would copy channels-last maps at full size.
    return logits if logits.shape[2:] == images.shape[2:] else upsample(logits, images)


def _features(batch: Batch, view: str) -> Tensor:
    """A frozen backbone never sees the harder views. Its tokens are mixed and masked as their pixels were."""
    if view in ("source", "target"):
        return batch[f"{view}_features"].float()
    target = _features(batch, "target")
    covered = batch["mixed_pasted" if view == "mixed" else "masked_hidden"]
    shares = F.adaptive_avg_pool2d(covered[:, None].float(), (target.shape[2], target.shape[3]))
    return target.lerp(_features(batch, "source"), shares) if view == "mixed" else target * (1 - shares)
