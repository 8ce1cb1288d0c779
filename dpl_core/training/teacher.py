"""The mean teacher: a moving average of the segmenter, which labels each batch's target crops."""

import copy

import torch
from torch import Tensor, nn

from dpl_core.spec.settings import Consistency


class Teacher(nn.Module):
    def __init__(self, student: nn.Module, settings: Consistency) -> None:
        super().__init__()
        frozen = {id(weight): weight for weight in student.parameters() if not weight.requires_grad}
        self.network = copy.deepcopy(student, memo=frozen).eval().requires_grad_(False)
        self.decay, self.threshold = settings.teacher, settings.confidence

    @torch.no_grad()
    def follow(self, student: nn.Module, step: int) -> None:
        """Updates the average. It starts as a plain mean, so that the first weights do not linger."""
        share = 1 - min(self.decay, 1 - 1 / (step + 1))
        for own, latest in zip(_tensors(self.network), _tensors(student), strict=True):
            if own is not latest and own.is_floating_point():
                own.lerp_(latest, share)

    def pseudo_labels(self, logits: Tensor) -> dict[str, Tensor]:
        """Returns the labels, and their weight in the loss: the share of pixels that are confident."""
        confidence, labels = logits.softmax(1).max(1)
        return {"target_labels": labels, "target_weight": (confidence >= self.threshold).float().mean()}


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
