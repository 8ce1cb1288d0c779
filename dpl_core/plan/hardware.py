"""What DINOv2 costs on a given machine: rough figures, for `auto` to choose by."""

from dataclasses import dataclass

PATCH = 14
FEWEST_PIXELS = 336 * 252  # In a smaller image, a patch would cover whole objects.


@dataclass(frozen=True)
class Backbone:
    name: str
    width: int
    depth: int

    def operations(self, pixels: int) -> float:
        """Counts the operations of one forward pass, in the linear layers and in attention."""
        tokens = pixels / PATCH**2
        return self.depth * tokens * self.width * (24 * self.width + 4 * tokens)


SMALL = Backbone("vit_small_patch14_reg4_dinov2.lvd142m", 384, 12)
BASE = Backbone("vit_base_patch14_reg4_dinov2.lvd142m", 768, 12)
LARGE = Backbone("vit_large_patch14_reg4_dinov2.lvd142m", 1024, 24)

DECODER_OPERATIONS = 110_000  # For each pixel of a training crop, with its loading and loss.


def is_transformer(backbone: str) -> bool:
    """Whether it is a plain ViT. Hybrids such as `mobilevit` are used as a ResNet is."""
    return backbone.startswith(("vit", "test_vit"))


def backbone_named(name: str) -> Backbone:
    """A backbone that the job names itself is costed by the size in its name, or else as ViT-S."""
    return LARGE if "large" in name else BASE if "base" in name else SMALL


@dataclass(frozen=True)
class Hardware:
    """The hardware of one worker, and the number of workers."""

    device: str
    mixed_precision: bool
    cores: int
    memory_gb: float  # The GPU's memory, or 0 without one.
    workers: int

    def __str__(self) -> str:
        if self.device == "cpu":
            return f"{self.cores} core(s) {'with' if self.mixed_precision else 'without'} native bfloat16"
        return f"a GPU of {self.memory_gb:.0f} GB" if self.device == "cuda" else "an Apple GPU"

    def encoding_seconds(self, backbone: Backbone, pixels: int) -> float:
        return backbone.operations(pixels) / self._rate()

    def decoder_seconds(self, pixels: int) -> float:
        # So small a network is bound by memory and Python, and gains little from more cores.
        return DECODER_OPERATIONS * pixels / min(self._rate(), 600e9 * self.workers)

    def _rate(self) -> float:
        """Returns operations a second. The CPU's were measured on two cores; the GPUs' are low guesses."""
        if self.device == "cpu":
            each = (270e9 if self.mixed_precision else 55e9) * min(self.cores, 32) ** 0.9
        elif self.device == "cuda":
            each = 5e12 if not self.mixed_precision else 150e12 if self.memory_gb >= 38 else 30e12
        else:
            each = 1e12
        return each * self.workers
