"""Compiles a network's blocks for a GPU, which fuses the many small kernels between their convolutions.

Blocks of one shape share their code, so this takes a small part of the time that a whole network would.
"""

import logging
from collections.abc import Iterable
from functools import cache

import torch
from torch import nn

logger = logging.getLogger(__name__)

LEAST_STEPS = 2000  # A shorter training would not win back the time that compiling takes.
MOST_VARIANTS = 64  # Of one class of block: a ResNet has eight shapes, and each may run in several modes.


def pays(device: torch.device, steps: int) -> bool:
    if device.type != "cuda" or steps < LEAST_STEPS:
        return False
    if problem := compiler_problem(device):
        logger.warning("Training is slower than it could be: %s", problem)
    return not problem


@cache
def compiler_problem(device: torch.device) -> str | None:
    """Tries the compiler, so that a machine that lacks its tools still trains."""
    try:
        torch.compile(lambda values: values.relu() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # Triton, Inductor and the C compiler each raise their own.
        cause = str(error).strip().partition("\n")[0][:200]
        return f"torch.compile does not work here ({cause}). It needs a C compiler and Python's headers."
    return None


def compile_blocks(blocks: Iterable[nn.Module]) -> None:
    """Compiles in place, at each block's first call. The names of the weights stay."""
    torch.compiler.reset()  # The variants of earlier stages must not count against this one's.
    torch._dynamo.config.recompile_limit = MOST_VARIANTS
    torch._dynamo.config.optimize_ddp = False  # It splits large graphs, which these are not.
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=False)
