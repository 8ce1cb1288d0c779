"""A frozen transformer's features, computed once for each image and then read from disk."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dpl_core.data.decoding import content_digest
from dpl_core.errors import WorkError
from dpl_core.networks.segmenter import TransformerSegmenter
from dpl_core.store.files import replacing

VERSION = 1  # Raise it whenever `encode` starts to give other results.
RESERVED_DISK_BYTES = 2**30


@dataclass(frozen=True)
class FeatureCache:
    """Files are named by weights, precision and pixels, so any may be deleted at any time."""

    root: Path
    segmenter: TransformerSegmenter
    precision: torch.dtype

    def __call__(self, images: Tensor) -> Tensor:
        """The segmenter's logits for one image, [1, 3, H, W]."""
        pixels = images[0].permute(1, 2, 0).cpu().numpy()
        features = torch.tensor(self.read(pixels), device=images.device)
        return self.segmenter(images, features[None].permute(0, 3, 1, 2).float())

    def read(self, pixels: np.ndarray) -> np.ndarray:
        """Float32 [H, W, 3] to [h, w, D]."""
        path = self._folder / f"{content_digest(pixels).hex()}.npy"
        with suppress(FileNotFoundError):
            return np.load(path, mmap_mode="r")
        features = self._encode(pixels)
        self._folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._folder).free < RESERVED_DISK_BYTES:
            raise WorkError(
                f"the disk has no room for features, of {features.nbytes / 1e6:.0f} MB an image. "
                f"Free some ({self.root} may be deleted) or move DPL_HOME, and resume the job."
            )
        with replacing(path) as draft:
            np.save(draft, features)
        return features

    @torch.no_grad()
    def _encode(self, pixels: np.ndarray) -> np.ndarray:
        device, mixed = self.segmenter.mean.device, self.precision != torch.float32
        images = torch.tensor(pixels, device=device)[None].permute(0, 3, 1, 2)
        with torch.autocast(device.type, self.precision if mixed else None, enabled=mixed):
            features = self.segmenter.encode(images)[0].permute(1, 2, 0)
        return features.to(torch.float16 if mixed else torch.float32).contiguous().cpu().numpy()

    @cached_property
    def _folder(self) -> Path:
        """The start of each tensor tells backbones apart, without hashing a gigabyte at every stage."""
        digest = hashlib.sha256(f"{VERSION} {self.precision}".encode())
        for tensor in (
            self.segmenter.mean,
            self.segmenter.std,
            *self.segmenter.backbone.state_dict().values(),
        ):
            digest.update(tensor.flatten()[:1024].cpu().numpy().tobytes())
        return self.root / digest.hexdigest()[:16]
