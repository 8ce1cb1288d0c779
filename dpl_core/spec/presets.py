"""Presets: named defaults for the method's settings, which a job overrides."""

from typing import Any

_PUBLISHED: dict[str, Any] = {
    "resources": {"device": "cuda"},
    "control": False,
    "size": [1024, 512],
    "stretch": True,
    "augmentation": {"flip": False, "zoom": 1, "colour": 0},
}
_CYCLEGAN = {"network": "cyclegan", "width": 64, "batch": 4, "learning_rate": 2e-4}
_DEEPLAB = {"backbone": "resnet101.tv_in1k", "head": "deeplab_v2"}
_STEPS = {
    **dict.fromkeys(["source", "pretrain", "warmup", "round"], 120_000),
    "translator": None,
    "dpit": None,
    "labelled": 2000,
}
_DPL = {
    **_PUBLISHED,
    "rounds": 4,
    "steps": {**_STEPS, "translator_epochs": 40},
    "translator": {**_CYCLEGAN, "crop": [512, 256]},
}


def _published_sgd(rate: float, batch: int) -> dict[str, Any]:
    """Gives the papers' SGD settings. Their code lists most backbone weights thrice, tripling the rate."""
    return {
        "batch": batch,
        "crop": [1024, 512],
        "optimizer": "sgd",
        "learning_rate": round(3 * rate, 10),
        "head_multiplier": 10 / 3,
        "weight_decay": 5e-4,
        "horizon": 250_000,
    }


# VFM-UDA (Englert et al., 2024), with the decay by layer of VFM-UDA++. `auto` scales it to a job's GPUs.
VFM_UDA: dict[str, Any] = {
    "one_schedule": True,
    "segmenter": {"head_width": 128, "windows": True},
    "training": {
        "layer_decay": 0.9,
        "decay_power": 1,
        "rare_classes": 1,
        "rare_temperature": 0.05,
        # No batch is of plain target crops, so the statistics of the batches would suit no image that the
        # teacher or the delivered model sees.
        "keep_statistics": True,
    },
    "consistency": {
        "teacher": 0.999,
        "clean_teacher": True,
        "class_mix": True,
        "colour": 0.2,
        "mask": 0.7,
        "mask_block": 14,
    },
}

PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},  # `plan/auto.py` chooses these settings once the data and hardware are known.
    "compact": {
        # So short a stage cannot recover from a new optimiser's first steps at the full rate.
        "restart_multiplier": 0.3,
        "steps": {"pretrain": 100, "round": 150},
        # A class that the first model misses is in no pseudo label, and is then lost for good.
        "training": {"warmup_steps": 20, "class_balance": 0.25, "rare_classes": 0.5},
        "augmentation": {"zoom": 1.6, "colour": 0.5},
        # Under CycleGAN's usual weights of 10 and 5, so small a generator hardly changes an image.
        "translator": {"cycle_weight": 2, "identity_weight": 0},
    },
    "smoke": {
        "rounds": 1,
        "warmup_rounds": 1,
        "size": [96, 64],
        "segmenter": {"backbone": "test_resnet", "pretrained": False, "head_width": 16},
        "steps": dict.fromkeys(
            ["source", "translator", "pretrain", "warmup", "dpit", "round", "labelled"], 4
        ),
        "training": {"batch": 2, "crop": [64, 64], "learning_rate": 1e-3, "batch_norm": "trained"},
        "adversarial": {"width": 4},
        "translator": {"width": 4, "batch": 2, "crop": [32, 32], "pool": 3},
    },
    "vfm-uda": {
        **VFM_UDA,
        "resources": {"device": "cuda"},
        "recipe": "self_training",
        "guard": True,
        "rounds": 4,
        "size": [2048, 1024],
        "segmenter": {**VFM_UDA["segmenter"], "backbone": "vit_large_patch14_reg4_dinov2.lvd142m"},
        "steps": {"source": 4000, "round": 10_000, "labelled": 1000},
        "training": {
            **VFM_UDA["training"],
            "batch": 8,
            "crop": [1022, 1022],
            "learning_rate": 2.8e-6,
            "warmup_steps": 1500,
        },
        "adversarial": {"weight": 0},
    },
    "paper-resnet101": {
        **_DPL,
        "segmenter": _DEEPLAB,
        "training": _published_sgd(5e-4, batch=4),
        "adversarial": {"width": 64},
    },
    "paper-vgg16": {
        **_DPL,
        "segmenter": {"backbone": "vgg16.tv_in1k", "head": "fcn8s"},
        "training": {
            "crop": [1024, 512],
            "optimizer": "adam",
            "learning_rate": 2e-5,
            "head_multiplier": 1,
            "bias_multiplier": 2,
            "weight_decay": 0,
            "drop_every": 50_000,
        },
        "adversarial": {"width": 64, "weight": 1e-4},
    },
    "bdl": {
        **_PUBLISHED,
        "recipe": "bdl",
        "source_size": [1280, 720],
        "segmenter": _DEEPLAB,
        "steps": {**_STEPS, "pretrain": 80_000, "translator_epochs": 20},
        "training": _published_sgd(2.5e-4, batch=1),
        "adversarial": {"width": 64, "learning_rate": 1e-4},
        "translator": {**_CYCLEGAN, "crop": [452, 452]},
        "pseudo_labels": {"quantiles": [0.5]},
    },
}

# Hub commits, so that a key always means the same bytes. Other backbones follow the hub's main branch.
PINNED_REVISIONS = {
    "resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "vit_base_patch14_reg4_dinov2.lvd142m": "3b06466a5548c52b8b98822e1390987695fcbf82",
    "vit_large_patch14_reg4_dinov2.lvd142m": "f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
}
