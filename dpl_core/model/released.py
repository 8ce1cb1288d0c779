"""Reads and converts the checkpoints that the authors of DPL, ADPL and BDL released."""

import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from dpl_core.errors import InputError, is_transient, shortage
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.cyclegan import BLOCKS, ResidualGenerator
from dpl_core.networks.old_checkpoints import in_todays_format
from dpl_core.networks.segmenter import Segmenter
from dpl_core.spec.architecture import Architecture

DEEPLAB = Architecture("resnet101", 64, 19, "deeplab_v2", early_stride=True)
FCN = Architecture("vgg16", 64, 19, "fcn8s")
GENERATOR_WIDTH = 64
RGB_MEAN = (122.67891434, 116.66876762, 104.00698793)

_VGG_LAYERS = [
    f"conv{group}_{number}"
    for group, count in enumerate((2, 2, 3, 3, 3), 1)
    for number in range(1, count + 1)
]
_BLOCK_LAYERS = [f"{10 + block}.conv_block.{layer}" for block in range(BLOCKS) for layer in (1, 5)]
_GENERATOR_LAYERS = [f"model.{layer}" for layer in (1, 4, 7, *_BLOCK_LAYERS, 19, 22, 26)]
_GENERATOR_NORMS = (
    r"model\.(2|5|8|20|23|1[0-8]\.conv_block\.[26])\.(running_mean|running_var|num_batches_tracked)"
)
# A tensor that tells each kind of file apart.
_KINDS = {
    "layer1.0.conv1.weight": "ResNet",
    "conv1_1.weight": "VGG",
    "model.26.weight": "CycleGAN generator",
    "model.11.weight": "CycleGAN discriminator",
    "classifier.weight": "output discriminator",
}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]
    origin: str  # "dpl" or "bdl-init" if the way it was saved says so, else "unknown".

    @property
    def kind(self) -> str:
        return next(
            (kind for name, kind in _KINDS.items() if name in self.tensors), "network of unknown layout"
        )


@dataclass(frozen=True)
class Converted:
    network: nn.Module
    used: int
    left_out: dict[str, str]  # Each tensor that was not used, and why.


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint safely: only tensors and plain values are unpickled."""
    try:
        with in_todays_format(path) as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        if is_transient(error) or shortage(error):
            raise
        raise InputError(
            f"{path}: {error.strerror or 'it is cut short'}; give a whole checkpoint file"
        ) from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        if shortage(error):
            raise
        raise InputError(
            f"{path} is damaged, is no PyTorch checkpoint, or holds objects that would run code to load"
        ) from None
    origin = "unknown"
    if isinstance(saved, Mapping) and isinstance(saved.get("model"), Mapping):  # ADPL keeps more beside it.
        saved, origin = saved["model"], "dpl"
    if not (
        isinstance(saved, Mapping)
        and saved
        and all(isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in saved.items())
    ):
        raise InputError(f"{path} holds no network's weights")
    prefixes = {name.partition(".")[0] for name in saved}
    if len(prefixes) == 1 and prefixes != {"model"}:
        origin = "dpl" if prefixes == {"module"} else "bdl-init"
        saved = {name.partition(".")[2]: tensor for name, tensor in saved.items()}
    return Checkpoint(path, dict(saved), origin)


def architecture_of(checkpoint: Checkpoint) -> Architecture:
    if checkpoint.kind not in ("ResNet", "VGG"):
        raise InputError(
            f"{checkpoint.path} holds no DeepLab-V2 or FCN-8s; it looks like some {checkpoint.kind}"
        )
    return DEEPLAB if checkpoint.kind == "ResNet" else FCN


def convert_segmenter(checkpoint: Checkpoint, branches: int | None) -> Converted:
    """Converts a segmenter that takes BGR from 0 to 255 into one that takes RGB from 0 to 1."""
    architecture = architecture_of(checkpoint)
    segmenter = build_segmenter(architecture)
    for parameter in segmenter.head.parameters():
        nn.init.zeros_(parameter)  # So a branch that is left out adds nothing.
    names, left_out = (
        _deeplab_names(segmenter, checkpoint, branches)
        if architecture == DEEPLAB
        else (_fcn_names(segmenter), {})
    )
    converted = _fill(segmenter, checkpoint, names, left_out)
    first = next(layer for layer in segmenter.backbone.modules() if isinstance(layer, nn.Conv2d))
    first.weight.data = first.weight.data.flip(1)
    segmenter.mean.copy_(torch.tensor(RGB_MEAN).view(1, 3, 1, 1) / 255)
    segmenter.std.fill_(1 / 255)
    return converted


def convert_generator(checkpoint: Checkpoint) -> Converted:
    if checkpoint.kind != "CycleGAN generator":
        raise InputError(
            f"{checkpoint.path} holds no CycleGAN generator; it looks like some {checkpoint.kind}"
        )
    generator = ResidualGenerator(GENERATOR_WIDTH)
    names = dict(zip(_weights_and_biases(_GENERATOR_LAYERS), generator.state_dict(), strict=True))
    norms = (name for name in checkpoint.tensors if re.fullmatch(_GENERATOR_NORMS, name))
    return _fill(
        generator, checkpoint, names, dict.fromkeys(norms, "each image is normalised by its own statistics")
    )


def _deeplab_names(
    segmenter: Segmenter, checkpoint: Checkpoint, branches: int | None
) -> tuple[dict[str, str], dict[str, str]]:
    """Maps the authors' tensor names to ours, and gives the reason for each tensor that is left out."""
    names = {
        name: f"backbone.{name}"
        for name in segmenter.backbone.state_dict()
        if name in checkpoint.tensors or not name.endswith("num_batches_tracked")
    }
    left_out = {"c1.weight": "ADPL never uses it"}
    if checkpoint.origin == "bdl-init":
        head = (name for name in checkpoint.tensors if name.startswith("layer5."))
        return names, dict.fromkeys(head, "BDL takes only the backbone from its initial file")
    if (
        branches is None
        and checkpoint.origin != "dpl"
        and "layer5.conv2d_list.0.weight" in checkpoint.tensors
    ):
        raise InputError(
            f"--branches: {checkpoint.path} does not say how many of its head's branches were trained. "
            "Give 2 for BDL's released models, and 4 for DPL's, or for BDL's trained after July 2020."
        )
    for branch in range(4):
        for part in ("weight", "bias"):
            theirs = f"layer5.conv2d_list.{branch}.{part}"
            if branch < (branches or 4):
                names[theirs] = f"head.branches.{branch}.{part}"
            else:
                left_out[theirs] = "its branch was not trained"
    return names, left_out


def _fcn_names(segmenter: Segmenter) -> dict[str, str]:
    theirs, ours = (
        _weights_and_biases([*_VGG_LAYERS, "fc6", "fc7"]),
        segmenter.backbone.state_dict(prefix="backbone."),
    )
    return dict(zip(theirs, ours, strict=True)) | {
        name: f"head.{name}" for name in segmenter.head.state_dict()
    }


def _weights_and_biases(layers: list[str]) -> list[str]:
    return [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]


def _fill(
    network: nn.Module, checkpoint: Checkpoint, names: dict[str, str], left_out: dict[str, str]
) -> Converted:
    """Loads the checkpoint into the network. A missing, unknown or misshapen tensor is refused."""
    tensors, own = checkpoint.tensors, network.state_dict()
    shared = [name for name in names if name in tensors]
    faults = {
        "are missing": [name for name in names if name not in tensors],
        "are unknown": [name for name in tensors if name not in names and name not in left_out],
        "have another shape": [
            f"{name}: {list(tensors[name].shape)}, not {list(own[names[name]].shape)}"
            for name in shared
            if tensors[name].shape != own[names[name]].shape
        ],
        "are not finite": [name for name in shared if not tensors[name].isfinite().all()],
    }
    if found := [
        f"{len(each)} tensor(s) {fault}, such as {each[0]}" for fault, each in faults.items() if each
    ]:
        raise InputError(
            f"{checkpoint.path} is not laid out as the authors' {checkpoint.kind}: {'; '.join(found)}"
        )
    network.load_state_dict(own | {ours: tensors[theirs] for theirs, ours in names.items()})
    return Converted(network, len(names), {name: why for name, why in left_out.items() if name in tensors})
