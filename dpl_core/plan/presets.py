"""Presets: named defaults for the method's settings, which a job overrides."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},  # Chosen when the data and hardware are known; see `auto.py`.
    # Under CycleGAN's usual weights of 10 and 5, so small a generator hardly changes an image.
    "compact": {"translator": {"cycle_weight": 2, "identity_weight": 0}},
    "smoke": {
        "rounds": 1,
        "warmup_rounds": 1,
        "size": [96, 64],
        "segmenter": {"backbone": "test_resnet", "pretrained": False, "head_width": 16},
        "steps": {"source": 4, "translator": 4, "pretrain": 4, "warmup": 4, "dpit": 4, "round": 4},
        "training": {"batch": 2, "crop": [64, 64], "learning_rate": 1e-3, "batch_norm": "trained"},
        "adversarial": {"width": 4},
        "translator": {"width": 4, "batch": 2, "crop": [32, 32], "pool": 3},
    },
}

# Hub commits of the presets' weights, so that a key always means the same bytes.
PINNED_REVISIONS = {
    "resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "vit_base_patch14_reg4_dinov2.lvd142m": "3b06466a5548c52b8b98822e1390987695fcbf82",
    "vit_large_patch14_reg4_dinov2.lvd142m": "f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
}
