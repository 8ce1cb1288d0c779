"""Builds one worker's part of each step's batch, starting from any step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dpl_core.data.sampling.crops import Crops, Sample, positions
from dpl_core.data.sampling.mixing import harder_views
from dpl_core.data.sampling.views import Alternating
from dpl_core.errors import InputError, WorkError
from dpl_core.spec.settings import Consistency
from dpl_core.training.distributed import ProcessGroup

# Keys are VIEW_PART: `source_images` [N, 3, H, W], `source_labels` [N, H, W], `target_features` [N, D, h, w].
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Batches(Dataset[Batch | Exception]):
    """A data set whose index is the step, and whose item is this worker's part of that step's batch."""

    streams: Mapping[str, Crops | Alternating]
    size: int
    group: ProcessGroup
    consistency: Consistency | None = None

    def __getitem__(self, step: int) -> Batch | Exception:
        try:
            own = positions(step, self.size, self.group.rank, self.group.world_size)
            samples = [self._views(position) for position in own]
        except (InputError, WorkError, OSError) as error:
            return error  # Raised in a loader process, it would come back as text, without its errno.
        batch = {}
        for view, parts in samples[0].items():
            for part in parts:
                stacked = torch.from_numpy(np.stack([sample[view][part] for sample in samples]))
                batch[f"{view}_{part}"] = stacked.permute(0, 3, 1, 2) if stacked.ndim == 4 else stacked
        return batch

    def _views(self, position: int) -> dict[str, Sample]:
        views = {side: crops[position] for side, crops in self.streams.items()}
        if self.consistency:
            random = np.random.default_rng([*self.streams["target"].seed, 2, position])
            views |= harder_views(random, views["source"], views["target"], self.consistency)
        return views

    def over(self, steps: range) -> Iterator[Batch]:
        device, on_gpu = self.group.device, self.group.device.type == "cuda"
        # A forked process cannot run a backbone.
        runs_a_backbone = any(crops.tokens for crops in self.streams.values())
        processes = 0 if runs_a_backbone else loader_processes(device)
        for batch in DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=processes,
            pin_memory=on_gpu,
            worker_init_fn=_on_one_thread,
            # The default, a fork server, would pickle the streams, which hold local functions.
            multiprocessing_context="fork" if processes else None,
        ):
            if isinstance(batch, Exception):
                raise batch
            yield {name: tensor.to(device, non_blocking=on_gpu) for name, tensor in batch.items()}


def _on_one_thread(_: int) -> None:
    """Each loader has one core, while OpenCV would start a thread for every core of the machine."""
    cv2.setNumThreads(0)


def loader_processes(device: torch.device) -> int:
    """Returns how many processes load data: none on a CPU, where they would take the training's cores."""
    return min(8, torch.get_num_threads()) if device.type == "cuda" else 0
