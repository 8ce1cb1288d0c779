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
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.history import Curve, History
from dpl_core.training.optimizers import Schedule, match_state_layout

logger = logging.getLogger(__name__)

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class TrainSpec:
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
class TrainStep:
    """One step of a course, on any batch."""

    spec: TrainSpec
    group: ProcessGroup

    def __post_init__(self) -> None:
        keep_freed_memory()
        objective, device = self.spec.objective, self.group.device
        self.precision = training_precision(device)
        self.scaler = torch.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.rates = [[parameters["lr"] for parameters in each.param_groups] for each in self.spec.optimizers]
        self.objective = DistributedDataParallel(objective) if self.group.world_size > 1 else objective

    def parts(self) -> dict[str, Stateful]:
        optimizers = {f"optimizer-{index}": each for index, each in enumerate(self.spec.optimizers)}
        return {"objective": self.spec.objective, "scaler": self.scaler, **optimizers}

    def __call__(self, batch: Batch, step: int) -> Losses:
        spec, group = self.spec, self.group
        torch.manual_seed(spec.seed + (step * group.world_size + group.rank + 1) * 2654435761 % 2**32)
        for optimizer, initial_rates in zip(spec.optimizers, self.rates, strict=True):
            optimizer.zero_grad()
            for parameters, rate in zip(optimizer.param_groups, initial_rates, strict=True):
                parameters["lr"] = rate * spec.schedule(step)
        with fixed_shapes():
            with autocast(group.device, self.precision):
                losses: Losses = self.objective(batch, step)
            self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        for optimizer in spec.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}


def train(
    spec: TrainSpec, group: ProcessGroup, checkpoints: Checkpoints, report: Callable[[int, int, Curve], None]
) -> Curve:
    """The leader's state is the whole team's, so it can stop at any step without asking the others."""
    take_step, history = TrainStep(spec, group), History(group.device)
    parts = take_step.parts() | {"history": history}
    checkpoints.restore(parts, group)
    for optimizer in spec.optimizers:
        match_state_layout(optimizer)
    if history.step:
        logger.info("Resuming from step %d of %d", history.step, spec.steps)

    def save() -> None:
        _require_finite_weights(spec.objective, history.step)
        checkpoints.save(history.step, parts)

    steps, interval = range(history.step, spec.steps), min(100, max(1, spec.steps // 50))
    for step, batch in zip(steps, _timed(spec.batches(steps)), strict=True):
        losses = take_step(batch, step)
        history.add(group.all_reduce(torch.stack(list(losses.values()))) / group.world_size)
        done = history.step
        if done % interval == 0 or done == spec.steps:
            _require_finite_losses(done, history.add_point(list(losses)))
        if group.is_main and done < spec.steps and checkpoints.is_due(done):
            save()
        try:
            report(done, spec.steps, history.curve)
        except StoppedError:
            save()
            logger.info("Stopped after step %d of %d", done, spec.steps)
            raise
    _require_finite_weights(spec.objective, spec.steps)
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
