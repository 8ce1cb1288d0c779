"""The losses of Eq. 2 to 8. All are computed in float32, whatever the networks ran in."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dpl_core.limits import IGNORE

SOURCE, TARGET = 0.0, 1.0
FAKE, REAL = 0.0, 1.0


def segmentation_loss(
    logits: Tensor, labels: Tensor, class_weights: Tensor | None = None, trust: Tensor | float = 1.0
) -> Tensor:
    """Eq. 3, as the weighted mean over the labelled pixels; 0 if there are none.

    [N, C, H, W] against [N, H, W]. `trust` scales pixels' losses, and not their share of the mean.
    """
    labels, labelled = labels.long(), labels != IGNORE
    losses = F.cross_entropy(logits.float(), labels, class_weights, ignore_index=IGNORE, reduction="none")
    weights = labelled if class_weights is None else class_weights[labels * labelled] * labelled
    return (losses * trust).sum() / weights.sum().clamp(min=1)


def domain_loss(logits: Tensor, domain: float) -> Tensor:
    """The adversarial term of Eq. 2 and 8: how far a discriminator is from saying `domain`."""
    return F.binary_cross_entropy_with_logits(logits.float(), torch.full_like(logits, domain).float())


def least_squares_loss(scores: Tensor, verdict: float) -> Tensor:
    """The GAN terms of Eq. 5."""
    return (scores.float() - verdict).square().mean()


def reconstruction_loss(images: Tensor, originals: Tensor) -> Tensor:
    """The cycle and identity terms: mean L1 on CycleGAN's [-1, 1] scale, of images in [0, 1]."""
    return 2 * (images.float() - originals).abs().mean()


def perceptual_loss(logits: Tensor, reference: Tensor) -> Tensor:
    """L_Per of Eq. 4: the squared error between logits standardised per image and class."""
    return F.mse_loss(F.instance_norm(logits.float()), F.instance_norm(reference.float()))
