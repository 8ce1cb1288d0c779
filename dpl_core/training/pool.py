"""CycleGAN's history of translated images, which steadies its discriminators."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dpl_core.training.distributed import ProcessGroup


class ImagePool(nn.Module):
    """Every worker keeps the same pool, fed by the global batch, so one checkpoint serves them all."""

    def __init__(self, capacity: int, group: ProcessGroup) -> None:
        super().__init__()
        self.capacity, self.group = capacity, group
        self.images: list[Tensor] = []

    def forward(self, fakes: Tensor, random: np.random.Generator) -> Tensor:
        drawn = [self._swap(fake.clone(), random) for fake in self.group.all_gather(fakes.detach())]
        drawn = [image.to(fakes.dtype) for image in drawn]  # A checkpoint may be of another precision.
        return torch.stack(drawn).chunk(self.group.world_size)[self.group.rank]

    def _swap(self, fake: Tensor, random: np.random.Generator) -> Tensor:
        if len(self.images) < self.capacity:
            self.images.append(fake)
        elif self.capacity and random.random() < 0.5:
            slot = random.integers(self.capacity)
            fake, self.images[slot] = self.images[slot], fake
        return fake

    def get_extra_state(self) -> Any:
        return self.images

    def set_extra_state(self, state: Any) -> None:
        self.images = [image.to(self.group.device) for image in state]
