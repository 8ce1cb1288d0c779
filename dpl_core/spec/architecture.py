"""The shape of a segmenter, as stages and model folders record it."""

from dataclasses import dataclass

from dpl_core.spec.settings import Head


@dataclass(frozen=True)
class Architecture:
    backbone: str
    head_width: int
    classes: int
    head: Head = "light"
    early_stride: bool = False  # Whether ResNet blocks stride in their first convolution, as in Caffe.
    # If set, a transformer predicts in overlapping windows of this size, which is that of its training crops.
    attention_window: tuple[int, int] | None = None
