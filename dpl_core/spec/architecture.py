"""The shape of a segmenter, as stages and model folders record it."""

from dataclasses import dataclass

from dpl_core.spec.settings import Head


@dataclass(frozen=True)
class Architecture:
    backbone: str
    head_width: int
    classes: int
    head: Head = "light"
    early_stride: bool = False  # On a ResNet block's first convolution, as in Caffe, and not on its second.
