"""Saves, loads and downloads weights, and moves networks to a device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.overrides import TorchFunctionMode

from dpl_core.disk import is_file
from dpl_core.errors import InputError, InterruptionError, WorkError, error_chain, is_transient, shortage
from dpl_core.networks.accounting import loading_faults, recorded_loads
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.old_checkpoints import in_todays_format
from dpl_core.networks.segmenter import Segmenter
from dpl_core.plan.hardware import BASE, LARGE, SMALL
from dpl_core.plan.stages import HubWeights, InitialWeights, ModelWeights
from dpl_core.plan.start import starting_point
from dpl_core.plan.student import student_job
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.job import Job
from dpl_core.store.downloads import on_disk
from dpl_core.store.files import file_digest

_INITIALISERS = {
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "uniform_",
    "erfinv_",
    "mul_",
    "add_",
    "clamp_",
}
_FAMILIES = {"deeplab_v2": "a ResNet, such as resnet101.tv_in1k", "fcn8s": "a VGG, such as vgg16.tv_in1k"}


def save_weights(network: nn.Module, path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, path)
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes files that only their owner can read.


def load_weights[Network: nn.Module](network: Network, path: Path) -> Network:
    network.load_state_dict(load_file(path))
    return network


class _WithoutInitialisation(TorchFunctionMode):
    """Skips in-place changes of parameters. Drawing ViT-B's random weights takes longer than loading it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        first = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(first, nn.Parameter) and func.__name__ in _INITIALISERS:
            return first
        return func(*args, **(kwargs or {}))


def load_segmenter(architecture: Architecture, path: Path) -> Segmenter:
    with _WithoutInitialisation():
        segmenter = build_segmenter(architecture)
    return load_weights(segmenter, path)


def on_device[Network: nn.Module](network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def frozen[Network: nn.Module](network: Network, device: torch.device) -> Network:
    return on_device(network, device).eval().requires_grad_(False)


def new_segmenter(architecture: Architecture, weights: InitialWeights) -> Segmenter:
    _require_usable(architecture)
    if weights is None:
        return build_segmenter(architecture)
    if isinstance(weights, HubWeights):
        return _from_hub(architecture, weights)
    if file_digest(weights.path) != weights.digest:
        raise InputError(f"{weights.path} has changed since the job began; run the job again to use it")
    try:
        if isinstance(weights, ModelWeights):
            return _from_model(architecture, weights)
        return _from_file(architecture, weights.path)
    except Exception as error:  # Pickle and safetensors each have errors of their own.
        if is_transient(error) or shortage(error):
            raise
        raise InputError(
            f"segmenter.weights: {weights.path} holds no weights of {architecture.backbone} "
            f"({_first_line(error)}). Give that backbone's file, or name the file's as segmenter.backbone."
        ) from error


def require_fitting_weights(job: Job) -> None:
    """Refuses a file under `segmenter.weights` that lacks a part of the backbone, or an unusable student.

    Until `auto` has chosen the backbone, the file may be of any that it could choose.
    """
    if job.student:
        _require_usable_student(student_job(job))
    if not (job.segmenter.weights and is_file(job.segmenter.weights)):
        return
    architecture, weights = starting_point(job)
    undecided = job.preset == "auto" and "backbone" not in job.segmenter.model_fields_set
    refusals = []
    for name in (SMALL.name, BASE.name, LARGE.name) if undecided else (architecture.backbone,):
        try:
            new_segmenter(replace(architecture, backbone=name), weights)
            return
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _require_usable_student(own: Job) -> None:
    """Refuses a student's backbone or weights now, and not once its teacher has trained."""
    try:
        architecture, weights = starting_point(own)
        new_segmenter(architecture, None if isinstance(weights, HubWeights) else weights)
    except InputError as error:
        raise InputError(*(problem.replace("segmenter.", "student.") for problem in error.problems)) from None


def _from_hub(architecture: Architecture, weights: HubWeights) -> Segmenter:
    name = architecture.backbone
    repository = timm.get_pretrained_cfg(name).hf_hub_id
    if not repository:
        raise InputError(f"segmenter.backbone: timm has no weights for '{name}'; set segmenter.weights")
    try:
        return build_segmenter(architecture, {"hf_hub_id": f"{repository}@{weights.revision}"})
    except Exception as error:  # The hub's client, its HTTP library and safetensors each raise their own.
        raise _download_failure(name, error) from error


def _download_failure(name: str, error: Exception) -> WorkError:
    """Gives an interruption if a later try may succeed. The hub's client wraps the true cause in its own."""
    failed = f"the weights of {name} could not be downloaded"
    for cause in error_chain(error):
        if isinstance(cause, TimeoutError):
            return InterruptionError(f"{failed} (the hub did not answer in time)")
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            failed += f" (the hub answered {status})"
            if status in (408, 429) or status >= 500:
                return InterruptionError(failed)
            return WorkError(
                f"{failed}. Check segmenter.revision and HF_TOKEN, or set segmenter.weights to a local file."
            )
    return WorkError(
        f"{failed} ({_first_line(error)}). Without a network, set segmenter.weights to a local file."
    )


def _from_file(architecture: Architecture, path: Path) -> Segmenter:
    with in_todays_format(on_disk(path)) as file, recorded_loads() as loads:
        segmenter = build_segmenter(architecture, {"file": str(file)})
    if faults := loading_faults(segmenter.backbone, loads):
        raise ValueError("; ".join(faults))
    return segmenter


def _from_model(architecture: Architecture, weights: ModelWeights) -> Segmenter:
    segmenter = build_segmenter(architecture)
    new_head = {} if weights.with_head else segmenter.head.state_dict(prefix="head.")
    segmenter.load_state_dict(load_file(on_disk(weights.path)) | new_head)
    return segmenter


def _require_usable(architecture: Architecture) -> None:
    name = architecture.backbone
    if not timm.is_model(name):
        nearest = get_close_matches(name.partition(".")[0], timm.list_models(), n=3)
        raise InputError(f"segmenter.backbone: timm has no '{name}'; try {', '.join(nearest) or 'resnet18'}")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad(), _WithoutInitialisation():
            build_segmenter(architecture).eval()(torch.zeros(1, 3, 67, 99))
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError) as error:
        if family := _FAMILIES.get(architecture.head):
            raise InputError(f"segmenter.backbone: 'head: {architecture.head}' needs {family}") from error
        raise InputError(
            f"segmenter.backbone: '{name}' cannot serve as a backbone for images of any size ({error}); "
            "choose a convolutional network or a plain ViT, such as resnet50.tv_in1k"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
