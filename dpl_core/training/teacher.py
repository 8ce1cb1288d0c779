"""The mean teacher: a moving average of the segmenter, which labels each batch's target crops."""

import copy

import torch
from torch import Tensor, nn

from dpl_core.limits import IGNORE
from dpl_core.spec.settings import Consistency


class Teacher(nn.Module):
    def __init__(self, student: nn.Module, settings: Consistency) -> None:
        super().__init__()
        frozen = {id(weight): weight for weight in student.parameters() if not weight.requires_grad}
        self.network = copy.deepcopy(student, memo=frozen).eval().requires_grad_(False)
        self.decay, self.threshold = settings.teacher, settings.confidence
        self.followed_step: int | None = None

    @torch.no_grad()
    def follow(self, student: nn.Module, step: int) -> None:
        """Updates the average, once a step. It starts as a plain mean, so the first weights do not linger."""
        if step == self.followed_step:
            return
        self.followed_step, share = step, 1 - min(self.decay, 1 - 1 / (step + 1))
        for own, latest in zip(_tensors(self.network), _tensors(student), strict=True):
            if own is not latest and own.is_floating_point():
                own.lerp_(latest, share)

    def pseudo_labels(self, probabilities: Tensor, blank: Tensor | None) -> dict[str, Tensor]:
        """Returns the labels, and their weight in the loss: the share of pixels that are confident.

        `blank` labels mark the padding as ignored. With them, each crop has a weight of its own.
        """
        confidence, labels = probabilities.max(1)
        confident = confidence >= self.threshold
        if blank is None:
            return {"target_labels": labels, "target_weight": confident.float().mean()}
        inside = blank != IGNORE
        shares = (confident & inside).sum((1, 2), keepdim=True) / inside.sum((1, 2), keepdim=True).clamp(
            min=1
        )
        return {"target_labels": labels.masked_fill(~inside, IGNORE), "target_weight": shares}


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
