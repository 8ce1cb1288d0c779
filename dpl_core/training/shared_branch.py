"""Two paths that share weights, and so train in the same steps: the joint loss of Eq. 8."""

from collections.abc import Iterator

from torch import nn

from dpl_core.training.batches import Batch, Batches
from dpl_core.training.loop import Losses

PREFIX = "partner/"


def paired_batches(own: Batches, partner: Batches, steps: range) -> Iterator[Batch]:
    for ours, theirs in zip(own.over(steps), partner.over(steps), strict=True):
        yield ours | {PREFIX + name: tensor for name, tensor in theirs.items()}


class PairedObjective(nn.Module):
    def __init__(self, own: nn.Module, partner: nn.Module) -> None:
        super().__init__()
        self.own, self.partner = own, partner

    def forward(self, batch: Batch, step: int) -> Losses:
        theirs = {
            name.removeprefix(PREFIX): tensor for name, tensor in batch.items() if name.startswith(PREFIX)
        }
        partner_losses = {PREFIX + name: loss for name, loss in self.partner(theirs, step).items()}
        return partner_losses | self.own(batch, step)
