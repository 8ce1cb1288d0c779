"""The training loop. Segmenters and translators differ only in their objective."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from dpl_core.errors import StoppedError, WorkError
from dpl_core.training.allocator import keep_freed_memory
from dpl_core.training.batches import Batch
from dpl_core.training.checkpoints import Checkpoints, Stateful
from dpl_core.training.devices import autocast, fixed_shapes, training_precision
from dpl_core.training.history import Curve, History
from dpl_core.training.optimizers import Schedule, match_state_layout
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


@dataclass
class Stepper:
    """One step of a course, on any batch."""

    course: Course
    team: Team

    def __post_init__(self) -> None:
        keep_freed_memory()
        objective, device = self.course.objective, self.team.device
        self.precision = training_precision(device)
        self.scaler = torch.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.rates = [[group["lr"] for group in each.param_groups] for each in self.course.optimizers]
        self.objective = DistributedDataParallel(objective) if self.team.size > 1 else objective

    def parts(self) -> dict[str, Stateful]:
        optimizers = {f"optimizer-{index}": each for index, each in enumerate(self.course.optimizers)}
        return {"objective": self.course.objective, "scaler": self.scaler, **optimizers}

    def __call__(self, batch: Batch, step: int) -> Losses:
        course, team = self.course, self.team
        torch.manual_seed(course.seed + (step * team.size + team.rank + 1) * 2654435761 % 2**32)
        for optimizer, initial_rates in zip(course.optimizers, self.rates, strict=True):
            optimizer.zero_grad()
            for group, rate in zip(optimizer.param_groups, initial_rates, strict=True):
                group["lr"] = rate * course.schedule(step)
        with fixed_shapes():
            with autocast(team.device, self.precision):
                losses: Losses = self.objective(batch, step)
            self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        for optimizer in course.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}


def train(
    course: Course, team: Team, checkpoints: Checkpoints, report: Callable[[int, int, Curve], None]
) -> Curve:
    """The leader's state is the whole team's, so it can stop at any step without asking the others."""
    take_step, history = Stepper(course, team), History(team.device)
    parts = take_step.parts() | {"history": history}
    checkpoints.restore(parts, team)
    for optimizer in course.optimizers:
        match_state_layout(optimizer)
    if history.step:
        logger.info("Resuming from step %d of %d", history.step, course.steps)

    def save() -> None:
        _require_finite_weights(course.objective, history.step)
        checkpoints.save(history.step, parts)

    steps, interval = range(history.step, course.steps), min(100, max(1, course.steps // 50))
    for step, batch in zip(steps, _timed(course.batches(steps)), strict=True):
        losses = take_step(batch, step)
        history.add(team.sum(torch.stack(list(losses.values()))) / team.size)
        done = history.step
        if done % interval == 0 or done == course.steps:
            _require_finite_losses(done, history.add_point(list(losses)))
        if team.leads and done < course.steps and checkpoints.is_due(done):
            save()
        try:
            report(done, course.steps, history.curve)
        except StoppedError:
            save()
            logger.info("Stopped after step %d of %d", done, course.steps)
            raise
    _require_finite_weights(course.objective, course.steps)
    return history.curve


def _timed(batches: Iterator[Batch]) -> Iterator[Batch]:
    started = asked = time.monotonic()
    waited = 0.0
    for batch in batches:
        waited += time.monotonic() - asked
        yield batch
        asked = time.monotonic()
    logger.info("The steps took %.1f s, of which %.1f s was waiting for data", asked - started, waited)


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
