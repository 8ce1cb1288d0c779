"""Which device to use, and in what precision."""

import torch

from dpl_core.errors import InputError


def local_device(wanted: str) -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if not available.get(wanted):
        raise InputError(f"device: torch finds no '{wanted}' device on this machine; use 'auto' or 'cpu'")
    return torch.device(wanted)


def training_precision(device: torch.device) -> torch.dtype:
    """Mixed only where it is native: emulated bfloat16 runs without complaint, forty times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    mixed = precision != torch.float32
    return torch.autocast(device.type, precision if mixed else None, enabled=mixed)
