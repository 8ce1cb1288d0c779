"""The segmenter's loss, as a list of terms. A new term is one function, and one line in `loss_terms`."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.method.losses import SOURCE, TARGET, domain_loss, segmentation_loss
from dpl_core.networks.discriminators import held_fixed
from dpl_core.networks.heads import upsample
from dpl_core.networks.kernels import upsample_by_products
from dpl_core.networks.segmenter import BatchNorm, running_statistics_held
from dpl_core.plan.stages import Alignment
from dpl_core.training.batches import Batch
from dpl_core.training.fitting import WHOLE
from dpl_core.training.loop import Losses
from dpl_core.training.teacher import Teacher

# A term is given the segmenter and the batch, to which `SegmenterObjective` has added the shared logits.
Term = Callable[[nn.Module, Batch], Losses]


class LabelledTarget(NamedTuple):
    """How a training weighs the classes of its labelled target images, and the source beside them."""

    class_weights: Tensor
    source_weight: float


class SegmenterObjective(nn.Module):
    """Eq. 2, and one path's half of Eq. 8: cross-entropy on both domains, plus the adversarial loss."""

    def __init__(
        self,
        segmenter: nn.Module,
        target: Alignment | None = None,
        discriminator: nn.Module | None = None,
        class_weights: Tensor | None = None,
        labelled: LabelledTarget | None = None,
        mirrors: bool = True,
    ) -> None:
        """`mirrors` says whether a mirrored image has the same classes."""
        super().__init__()
        self.mirrors, self.source_weight = mirrors, _source_weight(target, labelled)
        self.segmenter, self.target, self.discriminator = segmenter, target, discriminator
        self.teacher = (
            Teacher(segmenter, target.consistency) if target and target.consistency.teacher else None
        )
        self.terms = loss_terms(target, discriminator, class_weights, labelled)

    def forward(self, batch: Batch, step: int) -> Losses:
        """Runs each view apart, with its own batch statistics. The order of passes changes the result."""
        # Where the source is only a help, batch norm keeps the target's statistics alone.
        with running_statistics_held(self.segmenter) if self.source_weight < 1 else nullcontext():
            batch = batch | {"source_logits": _logits(self.segmenter, batch, "source")}
        if self.target and self.teacher and not self.target.labels:
            self.teacher.follow(self.segmenter, step)
            both_ways = self.target.consistency.clean_teacher and self.mirrors
            probabilities = _teachers_probabilities(self.teacher.network, batch, both_ways)
            batch |= self.teacher.pseudo_labels(probabilities, batch.get("target_labels"))
        # This pass runs even if no term reads it, for batch norm's sake, unless mixed crops replace it.
        if self.target and (self.discriminator or class_mix_term not in self.terms):
            batch["target_logits"] = _logits(self.segmenter, batch, "target")
        return {name: loss for term in self.terms for name, loss in term(self.segmenter, batch).items()}


def loss_terms(
    target: Alignment | None,
    discriminator: nn.Module | None,
    class_weights: Tensor | None,
    labelled: LabelledTarget | None,
) -> list[Term]:
    """Lists the terms that a stage's settings ask for, in the order in which they run."""
    terms: list[Term] = [partial(source_term, class_weights, _source_weight(target, labelled))]
    if labelled:
        terms.append(partial(labelled_term, labelled.class_weights))
    if target and (target.labels or target.consistency.teacher):
        terms.append(
            class_mix_term if target.consistency.class_mix or target.consistency.colour else target_term
        )
        if target.consistency.mask:
            terms.append(masked_term)
    if target and discriminator:
        terms.append(partial(adversarial_term, discriminator, target.adversarial.weight))
    return terms


def source_term(class_weights: Tensor | None, weight: float, segmenter: nn.Module, batch: Batch) -> Losses:
    """The first term of Eq. 2 and Eq. 8: cross-entropy against the source labels."""
    # Only true labels get class weights: on pseudo labels, they would inflate rare classes round by round.
    return {
        "source": segmentation_loss(
            batch["source_logits"],
            batch["source_labels"],
            class_weights,
            weight,
            batch.get("source_labels" + WHOLE),
        )
    }


def labelled_term(class_weights: Tensor, segmenter: nn.Module, batch: Batch) -> Losses:
    """Cross-entropy against the labels of `labelled_target`."""
    logits = _logits(segmenter, batch, "labelled")
    return {
        "labelled": segmentation_loss(
            logits, batch["labelled_labels"], class_weights, whole=batch.get("labelled_labels" + WHOLE)
        )
    }


def target_term(segmenter: nn.Module, batch: Batch) -> Losses:
    """The second term of Eq. 2 and Eq. 8: cross-entropy against the target's pseudo labels."""
    return {"target": _pseudo_label_loss(batch["target_logits"], batch)}


def class_mix_term(segmenter: nn.Module, batch: Batch) -> Losses:
    """DACS's form of `target_term`, on target crops with distorted colours and source classes pasted in."""
    pasted = batch["mixed_pasted"]
    labels = torch.where(pasted, batch["source_labels"], batch["target_labels"])
    weights = torch.where(pasted, 1.0, batch.get("target_weight", 1.0))
    if (whole := batch.get("target_labels" + WHOLE)) is not None:
        whole = torch.where(batch["mixed_pasted" + WHOLE], batch["source_labels" + WHOLE], whole)
    return {"target": segmentation_loss(_logits(segmenter, batch, "mixed"), labels, None, weights, whole)}


def masked_term(segmenter: nn.Module, batch: Batch) -> Losses:
    """MIC's consistency loss: predict the pseudo labels of a whole target crop from its unmasked blocks."""
    with running_statistics_held(segmenter):  # Masked crops are mostly grey.
        logits = _logits(segmenter, batch, "masked")
    return {"masked": _pseudo_label_loss(logits, batch)}


def adversarial_term(discriminator: nn.Module, weight: float, segmenter: nn.Module, batch: Batch) -> Losses:
    """L_adv of Eq. 2 and Eq. 8: target outputs must fool a discriminator, which learns in the same step."""
    target = batch["target_logits"].softmax(1)
    fooling = domain_loss(held_fixed(discriminator, target), SOURCE)
    on_source = domain_loss(discriminator(batch["source_logits"].detach().softmax(1)), SOURCE)
    on_target = domain_loss(discriminator(target.detach()), TARGET)
    return {"adversarial": weight * fooling, "discriminator": (on_source + on_target) / 2}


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


def _source_weight(target: Alignment | None, labelled: LabelledTarget | None) -> float:
    return labelled.source_weight if labelled else target.source_weight if target else 1.0


def _teachers_probabilities(teacher: nn.Module, batch: Batch, both_ways: bool) -> Tensor:
    """Returns the target crops' class probabilities. `both_ways` averages in their mirror images'."""
    probabilities = _logits(teacher, batch, "target").softmax(1)
    if not both_ways:
        return probabilities
    mirrored = {name: batch[name].flip(3) for name in ("target_images", "target_features") if name in batch}
    return (probabilities + _logits(teacher, batch | mirrored, "target").softmax(1).flip(3)) / 2


def _pseudo_label_loss(logits: Tensor, batch: Batch) -> Tensor:
    weight, whole = batch.get("target_weight", 1.0), batch.get("target_labels" + WHOLE)
    return segmentation_loss(logits, batch["target_labels"], None, weight, whole)


def _logits(segmenter: nn.Module, batch: Batch, view: str) -> Tensor:
    images = batch[f"{view}_images"]
    logits = segmenter(images, _features(batch, view)) if "source_features" in batch else segmenter(images)
    if logits.shape[2:] == images.shape[2:]:
        return logits.float().contiguous()
    if logits.is_cpu:
        return upsample_by_products(logits, images).float()
    return upsample(logits.float().contiguous(), images)  # The loss would copy channels-last maps.


def _features(batch: Batch, view: str) -> Tensor:
    """Returns a frozen backbone's cached features, mixed or masked where the view's pixels are."""
    if f"{view}_features" in batch:
        return batch[f"{view}_features"].float()
    target = _features(batch, "target")
    covered = batch["mixed_pasted" if view == "mixed" else "masked_hidden"]
    shares = F.adaptive_avg_pool2d(covered[:, None].float(), (target.shape[2], target.shape[3]))
    return target.lerp(_features(batch, "source"), shares) if view == "mixed" else target * (1 - shares)
