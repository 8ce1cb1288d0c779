"""Chooses the device, and the precision to train in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dpl_core.errors import InputError, WorkError
from dpl_core.plan.hardware import Hardware
from dpl_core.training.nvidia import gpu_problem


def local_device(wanted: str) -> torch.device:
    """An unusable GPU is an error even under `auto`, so that no job takes the CPU's recipe unnoticed."""
    if wanted in ("auto", "cuda") and (problem := gpu_problem()):
        raise WorkError(problem)
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if not available.get(wanted):
        raise InputError(f"device: torch finds no '{wanted}' device on this machine; use 'auto' or 'cpu'")
    return torch.device(wanted)


def hardware_of(device: torch.device, cores: int, workers: int = 1) -> Hardware:
    memory = torch.cuda.get_device_properties(device).total_memory / 1e9 if device.type == "cuda" else 0
    return Hardware(device.type, training_precision(device) != torch.float32, cores, memory, workers)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).name
    return str(hardware_of(device, torch.get_num_threads()))


def training_precision(device: torch.device) -> torch.dtype:
    """Chooses mixed precision only where it is native, since emulated bfloat16 is forty times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    enabled = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can turn it off.
    return torch.bfloat16 if native and enabled and torch.backends.mkldnn.is_available() else torch.float32


@contextmanager
def cudnn_benchmark() -> Iterator[None]:
    """Lets cuDNN search for its fastest kernels, which pays only for shapes that come again and again."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
