"""Fits a batch into a GPU's memory, by activation checkpointing and gradient accumulation.

Neither changes a stage's key. The first leaves the gradients as they are. So does the second, except that
statistics of the batch, such as batch norm's, are then taken from each part.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from dpl_core.networks.segmenter import running_statistics_held
from dpl_core.training.batches import Batch

WHOLE = "_of_whole_batch"  # In a part of a batch, a name with this ending has the whole batch's tensor.


class Fit(NamedTuple):
    parts: int = 1  # The batch goes through the networks in this many parts.
    recomputes: bool = False  # Whether each block's activations are computed again in the backward pass.

    def __str__(self) -> str:
        pieces = "whole batches" if self.parts == 1 else f"batches in {self.parts} parts"
        return pieces + ", with activation checkpointing" * self.recomputes


PLAIN = Fit()


def fits_to_try(batch: int) -> list[Fit]:
    """Lists the fits for one worker's batch, each needing less memory than the one before."""
    parts = [2**power for power in range(batch.bit_length()) if 2**power < batch]
    return [PLAIN, *(Fit(count, recomputes=True) for count in [*parts, batch])]


def split(batch: Batch, parts: int) -> Iterator[tuple[Batch, float]]:
    """Yields each part of a batch, with its share of the samples."""
    if parts == 1:
        yield batch, 1.0
        return
    size, whole = len(batch["source_images"]), {name + WHOLE: tensor for name, tensor in batch.items()}
    for number in range(parts):
        start, stop = number * size // parts, (number + 1) * size // parts
        yield {name: tensor[start:stop] for name, tensor in batch.items()} | whole, (stop - start) / size


def recompute_blocks(network: nn.Module) -> None:
    """Makes each residual or transformer block keep only its input. The names of the weights stay."""
    if not type(network).__name__.endswith(("Block", "Bottleneck")):
        for child in network.children():
            recompute_blocks(child)
    elif "forward" not in vars(network):  # Two paths may share it.
        network.forward = partial(_recomputed, network, network.forward)


def _recomputed(block: nn.Module, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*inputs, **options)
    # The second pass must not count in batch norm's running statistics.
    return checkpoint(
        forward,
        *inputs,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), running_statistics_held(block)),
        **options,
    )
