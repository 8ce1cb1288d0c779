"""Weights in and out, and onto a device."""

import hashlib
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from dpl_core.errors import InputError, WorkError
from dpl_core.networks.segmenter import Segmenter, build_segmenter
from dpl_core.plan.stages import Architecture, FileWeights, HubWeights

Network = TypeVar("Network", bound=nn.Module)

SEGMENTER_FILE = "segmenter.safetensors"


def save_weights(network: nn.Module, path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, path)
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read.


def load_weights(network: Network, path: Path) -> Network:
    network.load_state_dict(load_file(path))
    return network


def on_device(network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen(network: Network, device: torch.device) -> Network:
    return on_device(network, device).eval().requires_grad_(False)


def new_segmenter(architecture: Architecture, weights: HubWeights | FileWeights | None) -> Segmenter:
    name = architecture.backbone
    _require_usable(architecture)
    if weights is None:
        return build_segmenter(architecture)
    source = _file_source(weights) if isinstance(weights, FileWeights) else _hub_source(name, weights)
    try:
        return build_segmenter(architecture, source)
    except Exception as error:  # Hubs, pickles and safetensors each have their own.
        cause = str(error).strip().partition("\n")[0][:300]
        if isinstance(weights, FileWeights):
            raise InputError(
                f"segmenter.weights: {weights.path} holds no weights of {name} ({cause})"
            ) from error
        raise WorkError(
            f"the weights of {name} could not be downloaded ({cause}). "
            "Without a network, set segmenter.weights to a local file."
        ) from error


def _require_usable(architecture: Architecture) -> None:
    name = architecture.backbone
    if not timm.is_model(name):
        nearest = get_close_matches(name.partition(".")[0], timm.list_models(), n=3)
        raise InputError(f"segmenter.backbone: timm has no '{name}'; try {', '.join(nearest) or 'resnet18'}")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            build_segmenter(architecture).eval()(torch.zeros(1, 3, 67, 99))
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise InputError(
            f"segmenter.backbone: '{name}' cannot serve as a backbone for images of any size ({error}); "
            "choose a convolutional network or a plain ViT, such as resnet50.tv_in1k"
        ) from error


def _hub_source(name: str, weights: HubWeights) -> dict[str, Any]:
    repository = timm.get_pretrained_cfg(name).hf_hub_id
    if not repository:
        raise InputError(f"segmenter.backbone: timm has no weights for '{name}'; set segmenter.weights")
    return {"hf_hub_id": f"{repository}@{weights.revision}"}


def _file_source(weights: FileWeights) -> dict[str, Any]:
    with weights.path.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != weights.digest:
            raise InputError(f"{weights.path} has changed since the job began; run the job again to use it")
    return {"file": str(weights.path)}
