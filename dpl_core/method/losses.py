"""The paper's loss functions. All are computed in float32, whatever precision the networks ran in."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dpl_core.limits import IGNORE

SOURCE, TARGET = 0.0, 1.0
FAKE, REAL = 0.0, 1.0


def segmentation_loss(
    logits: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    pixel_weights: Tensor | float = 1.0,
    whole: Tensor | None = None,
) -> Tensor:
    """Eq. 3: the mean cross-entropy of logits [N, C, H, W] over the labelled pixels of [N, H, W], or 0.

    `pixel_weights` scale the pixels' losses but, unlike `class_weights`, not the mean's denominator.
    If these crops are a part of a batch, `whole` has all its labels, so that the parts' mean is its loss.
    """
    losses = F.cross_entropy(
        logits.float(), labels.long(), class_weights, ignore_index=IGNORE, reduction="none"
    )
    whole = labels if whole is None else whole
    labelled = whole != IGNORE
    weights = labelled if class_weights is None else class_weights[whole.long() * labelled] * labelled
    return (losses * pixel_weights).sum() / weights.sum().clamp(min=1) * (len(whole) / len(labels))


def domain_loss(logits: Tensor, domain: float) -> Tensor:
    """The binary cross-entropy between a discriminator's logits and the answer `domain`."""
    return F.binary_cross_entropy_with_logits(logits.float(), torch.full_like(logits, domain).float())


def least_squares_loss(scores: Tensor, wanted: float) -> Tensor:
    """L_GAN of Eq. 5: the squared distance of a discriminator's scores from `REAL` or `FAKE`."""
    return (scores.float() - wanted).square().mean()


def reconstruction_loss(images: Tensor, originals: Tensor) -> Tensor:
    """L_Recon of Eq. 5: the mean L1 distance of images in [0, 1], on CycleGAN's scale of [-1, 1]."""
    return 2 * (images.float() - originals).abs().mean()


def perceptual_loss(logits: Tensor, reference: Tensor) -> Tensor:
    """L_Per of Eq. 4: the squared error between logits standardised per image and class."""
    return F.mse_loss(F.instance_norm(logits.float()), F.instance_norm(reference.float()))
