"""The training loop. Segmenters and translators differ only in their objective."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from dpl_core.errors import StoppedError, WorkError
from dpl_core.networks.kernels import autocast
from dpl_core.training.allocator import keep_freed_memory
from dpl_core.training.batches import Batch
from dpl_core.training.checkpoints import Checkpoints
from dpl_core.training.devices import cudnn_benchmark, training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import PLAIN, Fit, recompute_blocks, split
from dpl_core.training.history import Curve, History
from dpl_core.training.optimizers import Schedule, match_state_layout

logger = logging.getLogger(__name__)

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class TrainSpec:
    """A training's objective, optimisers, data and length.

    `objective(batch, step)` returns named, weighted losses, whose sum is minimised. Each loss reaches only
    the weights that it should train, so networks and discriminators share one backward pass.
    """

    objective: nn.Module
    optimizers: Sequence[Optimizer]
    schedule: Schedule
    batches: Callable[[range], Iterator[Batch]]
    steps: int
    seed: int
    fixed_networks: Sequence[nn.Module] = ()  # Those outside the objective that gradients pass through.


def train(
    spec: TrainSpec,
    group: ProcessGroup,
    checkpoints: Checkpoints,
    report: Callable[[int, int, Curve], None],
    fit: Fit = PLAIN,
) -> Curve:
    """Trains from the newest checkpoint to the last step, and returns the loss curve."""
    train_step, history = TrainStep(spec, group, fit), History(group.device)
    optimizers = {f"optimizer-{index}": optimizer for index, optimizer in enumerate(spec.optimizers)}
    state = {"objective": spec.objective, "scaler": train_step.scaler, **optimizers, "history": history}
    checkpoints.restore(state, group)
    for optimizer in spec.optimizers:
        match_state_layout(optimizer)
    if history.step:
        logger.info("Resuming from step %d of %d", history.step, spec.steps)

    log_interval = min(100, max(1, spec.steps // 50))
    try:
        for batch in _timed(spec.batches(range(history.step, spec.steps))):
            losses = train_step(batch, history.step)
            history.add(torch.stack(list(losses.values())))
            if history.step % log_interval == 0 or history.step == spec.steps:
                _require_finite_losses(history.step, history.add_point(list(losses), group))
            if group.is_main and history.step < spec.steps and checkpoints.is_due(history.step):
                _require_finite_weights(spec.objective, history.step)
                checkpoints.save(history.step, state)
            report(history.step, spec.steps, history.curve)
    except StoppedError:  # Every worker has the same state, so the main one can save it alone.
        _require_finite_weights(spec.objective, history.step)
        checkpoints.save(history.step, state)
        logger.info("Stopped after step %d of %d", history.step, spec.steps)
        raise
    finally:
        checkpoints.wait()
    _require_finite_weights(spec.objective, spec.steps)
    return history.curve


class TrainStep:
    """One forward pass, backward pass and update. It is a class so that `dpl bench` can time it alone."""

    def __init__(self, spec: TrainSpec, group: ProcessGroup, fit: Fit = PLAIN) -> None:
        keep_freed_memory()
        self.parts = fit.parts
        for network in (spec.objective, *spec.fixed_networks) if fit.recomputes else ():
            recompute_blocks(network)
        self.spec, self.group, self.precision = spec, group, training_precision(group.device)
        self.scaler = torch.GradScaler(group.device.type, enabled=self.precision == torch.float16)
        self.rates = [[parameters["lr"] for parameters in each.param_groups] for each in spec.optimizers]
        self.objective = DistributedDataParallel(spec.objective) if group.world_size > 1 else spec.objective

    def __call__(self, batch: Batch, step: int) -> Losses:
        spec, group = self.spec, self.group
        # Each step seeds its own dropout, so that a checkpoint needs no random state.
        # The factor is Knuth's multiplicative hash, which spreads neighbouring steps' seeds apart.
        torch.manual_seed(spec.seed + (step * group.world_size + group.rank + 1) * 2654435761 % 2**32)
        for optimizer, initial_rates in zip(spec.optimizers, self.rates, strict=True):
            optimizer.zero_grad()
            for parameters, rate in zip(optimizer.param_groups, initial_rates, strict=True):
                parameters["lr"] = rate * spec.schedule(step)
        totals: Losses = {}
        for number, (part, share) in enumerate(split(batch, self.parts), start=1):
            for name, loss in self._add_gradients(part, step, share, is_last=number == self.parts).items():
                totals[name] = totals.get(name, 0) + loss.detach() * share
        for optimizer in spec.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        return totals

    def _add_gradients(self, batch: Batch, step: int, share: float, *, is_last: bool) -> Losses:
        """Workers exchange their gradients only after a batch's last part."""
        objective = self.objective
        alone = (
            objective.no_sync()
            if isinstance(objective, DistributedDataParallel) and not is_last
            else nullcontext()
        )
        with alone, cudnn_benchmark():
            with autocast(self.group.device, self.precision):
                losses: Losses = objective(batch, step)
            self.scaler.scale(torch.stack(list(losses.values())).sum() * share).backward()
        return losses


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
    learnt = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    # A sum is NaN or infinite if any of its terms is. One tensor of them makes a GPU wait only once.
    if not torch.stack(
        [tensor.detach().sum().isfinite() for tensor in (*learnt, *objective.buffers())]
    ).all():
        raise WorkError(f"the weights became NaN or infinite by step {step}. {_REMEDY}")


_REMEDY = "Lower the learning rate (training.learning_rate, or translator.learning_rate for a translator)."
