"""Each preset for a GPU, cut down to a few steps of toy networks."""

SMALL = {
    "resources": {"device": "cuda"},
    "rounds": 1,
    "control": False,
    "size": [64, 48],
    "steps": dict.fromkeys(["source", "translator", "pretrain", "warmup", "dpit", "labelled"], 1)
    | {"round": 2},
    "training": {"batch": 2, "crop": [64, 32]},
    "segmenter": {"backbone": "test_vit", "pretrained": False, "head_width": 16},
}
PAPER = {
    "preset": "paper-resnet101",
    "warmup_rounds": 1,
    "segmenter": {"backbone": "test_resnet"},
    "adversarial": {"width": 4},
    "translator": {"width": 4, "batch": 2, "crop": [32, 32]},
}
PRECISIONS = {"bfloat16": 9, "float16": 7}  # The compute capability that trains in each.
