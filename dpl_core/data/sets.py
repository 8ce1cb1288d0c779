"""Checked data sets, which stages identify by content. Fields with `compare=False` stay out of stage keys."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dpl_core.data.formats.bands import Bands
from dpl_core.data.formats.decoding import content_digest
from dpl_core.data.formats.images import read_image, resize_image, working_size
from dpl_core.data.formats.intensity import Scaling
from dpl_core.data.formats.labels import FORMATS
from dpl_core.data.formats.masks import Legend
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import FileError
from dpl_core.errors import InputError
from dpl_core.spec.paths import AnyPath


class File(NamedTuple):
    name: str  # It is empty for the labels of an image that has none, and so is all background.
    digest: bytes
    size: tuple[int, int]
    class_pixels: bytes = b""  # A mask's pixel counts, as one uint32 for each class.
    orientation: int | None = None  # The EXIF orientation that a mask takes from its image, if it does.
    entry: str = ""  # What an image's label files call it, if reading them needs that.
    more: tuple[str, ...] = ()  # An image's label files after the first.

    @property
    def origin(self) -> Origin:
        return Origin((self.name, *self.more) if self.name else (), self.entry)

    @property
    def is_blank(self) -> bool:
        """Whether a mask ignores every pixel."""
        return not any(self.class_pixels)


@dataclass(frozen=True)
class Images:
    """A set of images, ordered by content so that moving or renaming files changes no result."""

    digest: str
    size: tuple[int, int] | None
    white_level: int | None  # The value of white in 16-bit images. None if all images are 8-bit.
    folder: AnyPath = field(compare=False)
    files: tuple[File, ...] = field(compare=False, repr=False)
    stretch: bool = False
    window: tuple[float, float] | None = None  # This and `white_level` are the fields of a `Scaling`.
    bands: Bands = field(default=None, compare=False)  # The digest already covers their content.

    def __len__(self) -> int:
        return len(self.files)

    @property
    def digests(self) -> set[bytes]:
        return {file.digest for file in self.files}

    def subset(self, indexes: Sequence[int]) -> Self:
        files = tuple(self.files[index] for index in indexes)
        return replace(self, digest=joint_digest(files), files=files)

    def paths(self, index: int) -> list[Path]:
        return [self.folder / self.files[index].name]

    def size_at(self, index: int) -> tuple[int, int]:
        return working_size(self.files[index].size, self.size, self.stretch)

    def read(self, index: int) -> np.ndarray:
        """Returns [H, W, 3] integers at the working size, with white at `white_level`."""
        pixels = _unchanged(self.folder, self.files[index], lambda path: read_image(path, self.bands))
        return resize_image(Scaling(self.white_level, self.window).apply(pixels), self.size_at(index))


@dataclass(frozen=True)
class Labels:
    digest: str
    images: Images = field(compare=False)
    legend: Legend = field(compare=False, repr=False)
    folder: AnyPath = field(compare=False)
    files: tuple[File, ...] = field(compare=False, repr=False)  # The label file of each image.
    format: str = field(compare=False)  # A key of `FORMATS`.

    def subset(self, indexes: Sequence[int]) -> Self:
        files = tuple(self.files[index] for index in indexes)
        return replace(self, digest=joint_digest(files), images=self.images.subset(indexes), files=files)

    def paths(self, index: int) -> list[Path]:
        return [self.folder / name for name in self.files[index].origin.files]

    def class_pixels(self) -> np.ndarray:
        """Returns the number of pixels of each class in each mask, as [images, C]."""
        return np.array([np.frombuffer(file.class_pixels, np.uint32) for file in self.files], np.int64)

    def read(self, index: int) -> np.ndarray:
        """Returns [H, W] class indexes at the mask's own size."""
        file, size, read = self.files[index], self.images.files[index].size, FORMATS[self.format].mask
        return _unchanged(
            self.folder,
            file,
            lambda _: read(self.folder, file.origin, size, self.legend, file.orientation).labels,
        )


class SourceLabels(Labels):
    """The source's ground truth, which training stages accept."""


class TargetLabels(Labels):
    """The ground truth of `labelled_target`: the only labels of the target that training stages accept."""


class HeldOutLabels(Labels):
    """Ground truth that only `Evaluate` accepts: the target domain's, and source images set aside."""


def joint_digest(files: Iterable[File]) -> str:
    return hashlib.sha256(b"".join(file.digest for file in files)).hexdigest()[:32]


def _unchanged(folder: Path, file: File, read: Callable[[Path], np.ndarray]) -> np.ndarray:
    """Reads a file, and refuses it if it has changed: a stage would be stored under the wrong key."""
    path = folder / file.name
    try:
        pixels = read(path)
    except FileError as error:
        raise InputError(f"{error.example(path)} has become unreadable since the job began") from None
    if content_digest(pixels) != file.digest:
        names = " or ".join([str(path), *file.more])
        raise InputError(f"{names} has changed since the job began")
    return pixels
