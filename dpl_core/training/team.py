"""The workers that run a stage together. A team of one needs no process group."""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def shard(self, count: int) -> range:
        """This worker's items. Shards are not padded, so nothing is counted twice."""
        return range(self.rank, count, self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        total = tensor.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total.to(tensor.device)

    def concatenate(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(self.size)]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    def from_leader(self, value: Shared) -> Shared:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def wait_for_all(self) -> None:
        if self.size > 1:
            distributed.barrier()
