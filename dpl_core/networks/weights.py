"""Weights in and out, and onto a device."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from dpl_core.errors import InputError, WorkError
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.segmenter import Segmenter
from dpl_core.plan.stages import Architecture, FileWeights, HubWeights, InitialWeights, ModelWeights
from dpl_core.plan.start import file_digest

Network = TypeVar("Network", bound=nn.Module)

_FAMILIES = {"deeplab_v2": "a ResNet, such as resnet101.tv_in1k", "fcn8s": "a VGG, such as vgg16.tv_in1k"}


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


def new_segmenter(architecture: Architecture, weights: InitialWeights) -> Segmenter:
    name = architecture.backbone
    _require_usable(architecture)
    if weights is None:
        return build_segmenter(architecture)
    source = _hub_source(name, weights) if isinstance(weights, HubWeights) else _file_source(weights)
    try:
        if isinstance(weights, ModelWeights):
            return _from_model(architecture, weights)
        return build_segmenter(architecture, source)
    except Exception as error:  # Hubs, pickles and safetensors each have their own.
        cause = str(error).strip().partition("\n")[0][:300]
        if not isinstance(weights, HubWeights):
            raise InputError(
                f"segmenter.weights: {weights.path} holds no weights of {name} ({cause})"
            ) from error
        raise WorkError(
            f"the weights of {name} could not be downloaded ({cause}). "
            "Without a network, set segmenter.weights to a local file."
        ) from error


def _from_model(architecture: Architecture, weights: ModelWeights) -> Segmenter:
    segmenter = build_segmenter(architecture)
    new_head = {} if weights.with_head else segmenter.head.state_dict(prefix="head.")
    segmenter.load_state_dict(load_file(weights.path) | new_head)
    return segmenter


def _require_usable(architecture: Architecture) -> None:
    name = architecture.backbone
    if not timm.is_model(name):
        nearest = get_close_matches(name.partition(".")[0], timm.list_models(), n=3)
        raise InputError(f"segmenter.backbone: timm has no '{name}'; try {', '.join(nearest) or 'resnet18'}")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            build_segmenter(architecture).eval()(torch.zeros(1, 3, 67, 99))
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError) as error:
        if family := _FAMILIES.get(architecture.head):
            raise InputError(f"segmenter.backbone: 'head: {architecture.head}' needs {family}") from error
        raise InputError(
            f"segmenter.backbone: '{name}' cannot serve as a backbone for images of any size ({error}); "
            "choose a convolutional network or a plain ViT, such as resnet50.tv_in1k"
        ) from error


def _hub_source(name: str, weights: HubWeights) -> dict[str, Any]:
    repository = timm.get_pretrained_cfg(name).hf_hub_id
    if not repository:
        raise InputError(f"segmenter.backbone: timm has no weights for '{name}'; set segmenter.weights")
    return {"hf_hub_id": f"{repository}@{weights.revision}"}


def _file_source(weights: FileWeights | ModelWeights) -> dict[str, Any]:
    if file_digest(weights.path) != weights.digest:
        raise InputError(f"{weights.path} has changed since the job began; run the job again to use it")
    return {"file": str(weights.path)}
