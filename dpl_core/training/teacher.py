"""A moving average of the segmenter, which labels target crops as they come."""

import copy

import torch
from torch import Tensor, nn


class Teacher(nn.Module):
    def __init__(self, student: nn.Module, decay: float) -> None:
        super().__init__()
        shared = {
            id(parameter): parameter for parameter in student.parameters() if not parameter.requires_grad
        }
        self.network = copy.deepcopy(student, shared).eval().requires_grad_(False)
        self.decay = decay

    @torch.no_grad()
    def follow(self, student: nn.Module, step: int) -> None:
        """A plain mean at first, so that the starting weights do not linger."""
        share = 1 - min(self.decay, 1 - 1 / (step + 1))
        for own, latest in zip(_tensors(self.network), _tensors(student), strict=True):
            if own is not latest and own.is_floating_point():
                own.lerp_(latest, share)


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]
