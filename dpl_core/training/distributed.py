"""Collective operations among the workers that run a stage. A single worker needs no `torch.distributed`."""

from dataclasses import dataclass

import torch
import torch.distributed as distributed
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, count: int) -> range:
        """Returns the indexes of this worker's items. Shards are not padded, so nothing is counted twice."""
        return range(self.rank, count, self.world_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        if self.world_size == 1:
            return tensor
        total = tensor.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total.to(tensor.device)

    def all_gather(self, tensor: Tensor) -> Tensor:
        if self.world_size == 1:
            return tensor
        parts = [
            torch.empty_like(tensor, memory_format=torch.contiguous_format) for _ in range(self.world_size)
        ]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    def broadcast[Shared](self, value: Shared) -> Shared:
        box = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def barrier(self) -> None:
        if self.world_size > 1:
            distributed.barrier()
