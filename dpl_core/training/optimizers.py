"""Optimisers, and learning rates as functions of the step."""

from collections.abc import Callable
from typing import Any

from torch.optim import SGD, AdamW, Optimizer

from dpl_core.networks.segmenter import Segmenter
from dpl_core.plan.settings import Training

Schedule = Callable[[int], float]  # Step to a factor on every learning rate.


def segmenter_optimizer(segmenter: Segmenter, training: Training) -> Optimizer:
    rate = training.learning_rate
    groups: list[dict[str, Any]] = []
    for part, part_rate in ((segmenter.backbone, rate), (segmenter.head, rate * training.head_multiplier)):
        trained = [parameter for parameter in part.parameters() if parameter.requires_grad]
        groups.append({"params": [each for each in trained if each.ndim > 1], "lr": part_rate})
        # Norms and biases do not decay.
        groups.append(
            {"params": [each for each in trained if each.ndim <= 1], "lr": part_rate, "weight_decay": 0}
        )
    if training.optimizer == "sgd":
        return SGD(groups, momentum=0.9, weight_decay=training.weight_decay)
    return AdamW(groups, weight_decay=training.weight_decay, fused=True)


def polynomial_decay(horizon: float, power: float, warmup_steps: int) -> Schedule:
    return lambda step: min(1, (step + 1) / (warmup_steps + 1)) * (1 - step / horizon) ** power


def constant_then_linear(steps: int) -> Schedule:
    """CycleGAN's: level for half of the steps, then down to zero."""
    return lambda step: min(1.0, 2 * (1 - step / steps))
