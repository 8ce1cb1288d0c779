"""Optimisers, and learning rates as functions of the step."""

from collections.abc import Callable, Iterable

from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from dpl_core.networks.segmenter import Segmenter
from dpl_core.plan.settings import Training

Schedule = Callable[[int], float]  # Step to a factor on every learning rate.


def segmenter_optimizer(segmenter: Segmenter, training: Training) -> Optimizer:
    rate = training.learning_rate
    groups = [
        {"params": _trainable(segmenter.backbone.parameters()), "lr": rate},
        {"params": _trainable(segmenter.head.parameters()), "lr": rate * training.head_multiplier},
    ]
    if training.optimizer == "sgd":
        return SGD(groups, momentum=0.9, weight_decay=training.weight_decay)
    return AdamW(groups, weight_decay=training.weight_decay, fused=True)


def polynomial_decay(horizon: float) -> Schedule:
    return lambda step: (1 - step / horizon) ** 0.9


def constant_then_linear(steps: int) -> Schedule:
    """CycleGAN's: level for half of the steps, then down to zero."""
    return lambda step: min(1.0, 2 * (1 - step / steps))


def _trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]
