"""Optimisers, and learning rates as functions of the step."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from dpl_core.networks.segmenter import Segmenter
from dpl_core.spec.settings import Training

RESTART_STEPS = 20
_BLOCK = re.compile(r"(blocks|stages|features|layer\d)[._]\d+\.")  # How timm names a block's weights.

Schedule = Callable[[int], float]  # Maps a step to the factor on every learning rate.


def segmenter_optimizer(segmenters: Sequence[Segmenter], training: Training) -> Optimizer:
    """Builds one optimiser for all the segmenters, in which a shared weight appears once."""
    backbones = nn.ModuleList(segmenter.backbone for segmenter in segmenters)
    heads = nn.ModuleList(segmenter.head for segmenter in segmenters)
    # Under AdamW, norms and biases do not decay. The published optimisers decay everything.
    for_vectors = {"weight_decay": 0} if training.optimizer == "adamw" else {}
    groups: list[dict[str, Any]] = []
    layers = _by_layer(backbones, training.layer_decay)
    for parameters, multiplier in (*layers, (list(heads.parameters()), training.head_multiplier)):
        rate = training.learning_rate * multiplier
        matrices = [each for each in parameters if each.requires_grad and each.ndim > 1]
        vectors = [each for each in parameters if each.requires_grad and each.ndim <= 1]
        groups.append({"params": matrices, "lr": rate})
        groups.append({"params": vectors, "lr": rate * training.bias_multiplier, **for_vectors})
    if training.optimizer == "sgd":
        # Fused SGD would leave its momentum unset if the loss scaler skipped the first step.
        return SGD(groups, momentum=0.9, weight_decay=training.weight_decay)
    if training.optimizer == "adam":
        return Adam(groups, betas=(0.9, 0.99), weight_decay=training.weight_decay, fused=True)
    return AdamW(groups, weight_decay=training.weight_decay, fused=True)


def _by_layer(backbones: nn.ModuleList, decay: float) -> list[tuple[list[nn.Parameter], float]]:
    """Groups the weights by the factor on their rate: 1 in the last block, times `decay` in each before."""
    groups: dict[float, dict[nn.Parameter, None]] = defaultdict(dict)
    for backbone in backbones:
        blocks = {name: _BLOCK.match(name) for name, _ in backbone.named_parameters()}
        above = len({block[0] for block in blocks.values() if block})  # The blocks that come after a weight.
        entered = None
        for name, parameter in backbone.named_parameters():
            if (block := blocks[name]) and block[0] != entered:
                above, entered = above - 1, block[0]
            groups[decay**above][parameter] = None
    return [(list(parameters), factor) for factor, parameters in groups.items()]


def match_state_layout(optimizer: Optimizer) -> None:
    """Lays restored moments out in memory as their weights are, which differs between kinds of hardware.

    Fused optimisers pair the two by their place in memory, and not by their indexes.
    """
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim > 1:
                state[name] = torch.empty_like(parameter).copy_(value)


def segmenter_schedule(training: Training, steps: int, steps_before: int = 0) -> Schedule:
    """Returns a linear warm-up times polynomial decay or, with `drop_every`, times step decay."""

    def factor(step: int) -> float:
        # Going on with a schedule, a new optimiser needs only a few steps to gather its moments.
        warm_up = min(1, (step + 1) / (RESTART_STEPS + 1)) if steps_before else 1
        step += steps_before
        warm_up *= min(1, (step + 1) / (training.warmup_steps + 1))
        if training.drop_every:
            return warm_up * 0.1 ** (step // training.drop_every)
        return warm_up * (1 - step / max(steps_before + steps, training.horizon or 0)) ** training.decay_power

    return factor


def constant_then_linear(steps: int) -> Schedule:
    """Returns CycleGAN's schedule: constant for half of the steps, then falling to zero."""
    return lambda step: min(1.0, 2 * (1 - step / steps))
