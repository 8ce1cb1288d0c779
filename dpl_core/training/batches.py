"""One worker's batches, from any step on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dpl_core.data.sampling import Crops, positions
from dpl_core.errors import InputError
from dpl_core.training.team import Team

Batch = dict[
    str, Tensor
]  # `source_images` [N, 3, H, W], `source_labels` [N, H, W], and the same for `target`.


@dataclass(frozen=True)
class Batches(Dataset[Batch | InputError]):
    streams: dict[str, Crops]
    size: int
    team: Team

    def __getitem__(self, step: int) -> Batch | InputError:
        batch = {}
        for side, crops in self.streams.items():
            try:
                samples = [
                    crops[place] for place in positions(step, self.size, self.team.rank, self.team.size)
                ]
            except InputError as error:
                return error  # Raised in a loader process, it would come back wrapped in a traceback.
            for part in samples[0]:
                stacked = torch.from_numpy(np.stack([sample[part] for sample in samples]))
                batch[f"{side}_{part}"] = stacked.permute(0, 3, 1, 2) if part == "images" else stacked
        return batch

    def over(self, steps: range) -> Iterator[Batch]:
        device = self.team.device
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            # On a CPU, loader processes would only take cores from the training.
            num_workers=min(8, torch.get_num_threads()) if device.type == "cuda" else 0,
            pin_memory=device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, InputError):
                raise batch
            yield {
                name: tensor.to(device, non_blocking=device.type == "cuda") for name, tensor in batch.items()
            }
