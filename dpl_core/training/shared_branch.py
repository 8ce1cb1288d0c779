"""Trains two paths that share weights in the same steps."""

from collections.abc import Iterator

from torch import nn

from dpl_core.training.batches import Batch, Batches
from dpl_core.training.loop import Losses

PREFIX = "partner/"  # Marks the second path's tensors and losses.


def paired_batches(first: Batches, second: Batches, steps: range) -> Iterator[Batch]:
    for ours, theirs in zip(first.over(steps), second.over(steps), strict=True):
        yield ours | {PREFIX + name: tensor for name, tensor in theirs.items()}


class PairedObjective(nn.Module):
    """Eq. 8 as one joint loss: the sum of both paths' objectives."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.own, self.partner = first, second  # Checkpoints store these two names.

    def forward(self, batch: Batch, step: int) -> Losses:
        second = {name.removeprefix(PREFIX): batch[name] for name in batch if name.startswith(PREFIX)}
        second_losses = {PREFIX + name: loss for name, loss in self.partner(second, step).items()}
        return second_losses | self.own(batch, step)
