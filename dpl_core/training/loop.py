"""The training loop. Segmenters and translators differ only in their objective."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from dpl_core.errors import WorkError
from dpl_core.training.batches import Batch
from dpl_core.training.checkpoints import Curve, Stateful, restore_checkpoint, save_checkpoint
from dpl_core.training.devices import autocast, training_precision
from dpl_core.training.optimizers import Schedule
from dpl_core.training.team import Team

logger = logging.getLogger(__name__)

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Course:
    """What to train.

    `objective(batch, step)` gives named, weighted losses, whose sum is minimised. Each term reaches only
    the weights that it should train, so networks and discriminators share one backward pass.
    """

    objective: nn.Module
    optimizers: Sequence[Optimizer]
    schedule: Schedule
    batches: Callable[[range], Iterator[Batch]]
    steps: int
    seed: int


def train(
    course: Course,
    team: Team,
    checkpoint: Path,
    checkpoint_seconds: float,
    report: Callable[[int, int, Curve], None],
) -> Curve:
    precision = training_precision(team.device)
    scaler = torch.GradScaler(team.device.type, enabled=precision == torch.float16)
    rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in course.optimizers]
    parts: dict[str, Stateful] = {"objective": course.objective, "scaler": scaler}
    parts |= {f"optimizer-{index}": optimizer for index, optimizer in enumerate(course.optimizers)}
    curve = restore_checkpoint(checkpoint, parts, team)
    steps = range(curve[-1][0] if curve else 0, course.steps)
    if curve:
        logger.info("Resuming from step %d of %d", steps.start, course.steps)
    objective = DistributedDataParallel(course.objective) if team.size > 1 else course.objective

    interval = min(100, max(1, course.steps // 50))
    recent: list[Tensor] = []
    saved_at = time.monotonic()
    for step, batch in zip(steps, course.batches(steps), strict=True):
        torch.manual_seed(course.seed + (step * team.size + team.rank + 1) * 2654435761 % 2**32)
        for optimizer, initial_rates in zip(course.optimizers, rates, strict=True):
            optimizer.zero_grad()
            for group, rate in zip(optimizer.param_groups, initial_rates, strict=True):
                group["lr"] = rate * course.schedule(step)
        with autocast(team.device, precision):
            losses: Losses = objective(batch, step)
        terms = torch.stack(list(losses.values()))
        scaler.scale(terms.sum()).backward()
        for optimizer in course.optimizers:
            scaler.step(optimizer)
        scaler.update()
        recent.append(terms.detach())

        done = step + 1
        if done % interval == 0 or done == course.steps:
            means = team.sum(torch.stack(recent).mean(0)) / team.size
            curve.append((done, dict(zip(losses, means.tolist(), strict=True))))
            recent.clear()
            _require_finite_losses(*curve[-1])
            if team.leads and done < course.steps and time.monotonic() - saved_at >= checkpoint_seconds:
                _require_finite_weights(course.objective, done)
                save_checkpoint(checkpoint, parts, curve)
                saved_at = time.monotonic()
        report(done, course.steps, curve)
    _require_finite_weights(course.objective, course.steps)
    return curve


def _require_finite_losses(step: int, losses: dict[str, float]) -> None:
    for name, value in losses.items():
        if not math.isfinite(value):
            raise WorkError(
                f"the {name} loss became {'NaN' if math.isnan(value) else value} by step {step}. {_REMEDY}"
            )


def _require_finite_weights(objective: nn.Module, step: int) -> None:
    if not all(tensor.isfinite().all() for tensor in (*objective.parameters(), *objective.buffers())):
        raise WorkError(f"the weights became NaN or infinite by step {step}. {_REMEDY}")


_REMEDY = "Lower the learning rate (training.learning_rate, or translator.learning_rate for a translator)."
