"""A frozen transformer's features, computed once for each image and then read from disk."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dpl_core.data.formats.decoding import content_digest
from dpl_core.disk import matching
from dpl_core.errors import WorkError
from dpl_core.networks.kernels import quick_encoder
from dpl_core.networks.segmenter import TransformerSegmenter
from dpl_core.store.eviction import evict
from dpl_core.store.files import replacing

VERSION = 2  # Raise it whenever `_compute` starts to give other results.
RESERVED_DISK_BYTES = 2**30
MAX_BYTES = 50 * 10**9  # Or a quarter of the disk, if that is less.
# Files in use stay: a job that outgrows the cache would else evict each one before reading it again.
IN_USE_SECONDS = 15 * 60


@dataclass
class FeatureCache:
    """Cached files are named by weights, precision and pixels, so any may be deleted at any time."""

    root: Path
    segmenter: TransformerSegmenter
    precision: torch.dtype
    _unchecked_bytes: int = 0  # Room is made for many files at once, since that lists the whole cache.
    _has_room: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        """Returns the segmenter's logits for one image of [1, 3, H, W]."""
        return self.segmenter(images, self.encode(images))

    def encode(self, images: Tensor) -> Tensor:
        """Returns the [1, D, h, w] features of one image of [1, 3, H, W]."""
        features = torch.tensor(self.read(images[0].permute(1, 2, 0).cpu().numpy()), device=images.device)
        return features[None].permute(0, 3, 1, 2).float()

    def read(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the [h, w, D] features of a float32 [H, W, 3] image, and computes them if need be."""
        path = self._folder / f"{content_digest(pixels).hex()}.npy"
        with suppress(FileNotFoundError):
            stored = np.load(path, mmap_mode="r")
            with suppress(OSError):  # Only the order of eviction depends on it.
                os.utime(path)
            return stored
        features = self._compute(pixels)
        with suppress(FileNotFoundError, FileExistsError):  # The cache is being deleted.
            self._keep(path, features)
        return features

    def _keep(self, path: Path, features: np.ndarray) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._unchecked_bytes < features.nbytes:
            cap = min(MAX_BYTES, shutil.disk_usage(self.root).total // 4)
            self._unchecked_bytes = max(features.nbytes, cap // 100)
            self._has_room = evict(
                matching(self.root, "*/*.npy"), cap - self._unchecked_bytes, IN_USE_SECONDS
            )
        self._unchecked_bytes -= features.nbytes
        if not self._has_room:
            return
        if shutil.disk_usage(self.root).free < RESERVED_DISK_BYTES:
            raise WorkError(
                f"the disk has no room for features, of {features.nbytes / 1e6:.0f} MB an image. "
                f"Free some ({self.root} may be deleted) or move DPL_HOME, and resume the job."
            )
        with replacing(path) as draft:
            np.save(draft, features)

    @torch.no_grad()
    def _compute(self, pixels: np.ndarray) -> np.ndarray:
        images = torch.tensor(pixels, device=self.segmenter.mean.device)[None].permute(0, 3, 1, 2)
        return self._encoder(images)[0].permute(1, 2, 0).contiguous().cpu().numpy()

    @cached_property
    def _encoder(self) -> Callable[[Tensor], Tensor]:
        return quick_encoder(self.segmenter, self.precision)

    @cached_property
    def _folder(self) -> Path:
        """The start of each tensor tells backbones apart, without hashing a gigabyte at every stage."""
        digest = hashlib.sha256(f"{VERSION} {self.precision}".encode())
        segmenter = self.segmenter
        digest.update(str(segmenter.window or "").encode())
        for tensor in (segmenter.mean, segmenter.std, *segmenter.backbone.state_dict().values()):
            digest.update(tensor.flatten()[:1024].cpu().numpy().tobytes())
        return self.root / digest.hexdigest()[:16]
