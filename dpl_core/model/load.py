"""Loads a model folder and predicts with it. It needs no job, stage store or internet."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError

from dpl_core.data.formats.bands import pick_bands
from dpl_core.data.formats.images import as_rgb, read_image, resize_image, size_of, working_size
from dpl_core.data.formats.intensity import Scaling, sample_range, scaling_problem
from dpl_core.data.formats.problems import FileError
from dpl_core.data.tiles import may_be_mosaic
from dpl_core.errors import PATH_ERRORS, InputError
from dpl_core.networks.building import build_generator
from dpl_core.networks.inference import Prediction, Segment, classify, quick_segment, translate
from dpl_core.networks.segmenter import Segmenter
from dpl_core.networks.weights import frozen, load_segmenter, load_weights
from dpl_core.spec.buckets import as_path
from dpl_core.store.models import (
    GENERATOR_FILE,
    SEGMENTER_FILE,
    SOURCE_SEGMENTER_FILE,
    Description,
    SecondPath,
    read_description,
)
from dpl_core.training.devices import local_device, training_precision
from dpl_core.training.nvidia import gpu_problem

MOSAIC_AREA_OF_WORKING_SIZE = 256  # For a model that does not know its target images' size.


@dataclass(frozen=True)
class Model:
    folder: Path
    description: Description
    device: torch.device
    precision: torch.dtype = torch.float32  # Of a transformer's blocks. All else runs in float32.

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the cached functions, which cannot be pickled, so that a model can go to a process."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Segment)}

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class index."""
        return self.description.classes

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.description.white_level, self.description.window)

    @torch.inference_mode()
    def predict(
        self, image: np.ndarray | str | os.PathLike[str], *, dual: bool = False, scale: float | None = None
    ) -> np.ndarray:
        """Returns uint8 [H, W] class indexes for a file, or an RGB [H, W, 3] of uint8, uint16 or floats.

        `dual` fuses both paths (DPL-Dual). The network sees the image at the size that it was trained
        on, or at `scale` times its own size, which suits a mosaic of many such images.
        """
        pixels = self.pixels_of(image)
        return classify(self.predictions(pixels, dual=dual, scale=scale), size_of(pixels))

    def read(self, path: Path) -> np.ndarray:
        """Returns the samples of an image file that the model takes, as [H, W, 3] in the file's own range."""
        try:
            return read_image(path, self.description.bands)
        except FileError as error:
            raise InputError(error.explain(path)) from None

    def pixels_of(self, image: np.ndarray | str | os.PathLike[str]) -> np.ndarray:
        """Reads an image, and scales its samples as the target's were in training."""
        if isinstance(image, str | os.PathLike):
            name, pixels = str(image), self.read(as_path(image))
        else:
            name, pixels = "the image", _checked_array(image, self.description.bands)
        if problem := scaling_problem(sample_range(pixels), self.scaling):
            raise InputError(f"{name}: {problem}")
        return self.scaling.apply(pixels)

    def predictions(self, pixels: np.ndarray, *, dual: bool, scale: float | None = None) -> list[Prediction]:
        width, height = size_of(pixels)
        if scale is None:
            size = working_size((width, height), self.description.size, self.description.stretch)
            self._refuse_possible_mosaic((width, height), size)
        elif 0 < scale <= 4:
            size = working_size((max(1, round(width * scale)), max(1, round(height * scale))), None)
        else:
            raise InputError(f"scale: {scale} is not above 0 and at most 4")
        pixels = resize_image(pixels, size)
        if not dual:
            return [Prediction(pixels, self._target_path)]
        weight = self.require_second_path().target_weight
        translated = translate(self._generator, self.description.white_level, [pixels])[0]
        return [
            Prediction(pixels, self._target_path, weight),
            Prediction(translated, self._source_path, 1 - weight),
        ]

    def require_second_path(self) -> SecondPath:
        if self.description.dual is None:
            raise InputError(f"{self.folder} has one path only, so it cannot predict with both")
        return self.description.dual

    def _refuse_possible_mosaic(self, own: tuple[int, int], working: tuple[int, int]) -> None:
        """Asks for the scale of a huge image: if it is a mosaic, shrinking it would lose its objects."""
        size, largest, area = self.description.size, self.description.largest_image, math.prod(own)
        if not size or area <= 2 * math.prod(working):
            return
        if not (
            may_be_mosaic(own, largest) if largest else area > MOSAIC_AREA_OF_WORKING_SIZE * math.prod(size)
        ):
            return
        as_trained = f"{math.sqrt(math.prod(size) / math.prod(largest)):.3g}" if largest else "S"
        as_one_view = math.sqrt(math.prod(working) / area)
        raise InputError(
            f"an image of {own[0]}x{own[1]} is far larger than those that the model learnt from, so give its "
            f"scale: --scale {as_one_view:.3g} if it shows as much as one of them did, "
            f"or --scale {as_trained} if it is a mosaic of them"
            + ("" if largest else f", where S is the factor that brings one to {size[0]}x{size[1]}")
        )

    @cached_property
    def segmenter(self) -> Segmenter:
        return self._load(partial(load_segmenter, self.description.architecture), SEGMENTER_FILE)

    @cached_property
    def _target_path(self) -> Segment:
        return quick_segment(self.segmenter, self.precision, self.description.white_level)

    @cached_property
    def _source_path(self) -> Segment:
        segmenter = self._load(partial(load_segmenter, self.description.architecture), SOURCE_SEGMENTER_FILE)
        return quick_segment(segmenter, self.precision, None)

    @cached_property
    def _generator(self) -> torch.nn.Module:
        second_path = self.require_second_path()
        generator = build_generator(second_path.generator, second_path.generator_width)
        return self._load(partial(load_weights, generator), GENERATOR_FILE)

    def _load[Network: torch.nn.Module](self, load: Callable[[Path], Network], name: str) -> Network:
        try:
            return frozen(load(self.folder / name), self.device)
        except (*PATH_ERRORS, SafetensorError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.folder / name} cannot be loaded ({cause}); copy the model again"
            ) from None


def load_model(folder: str | os.PathLike[str], device: str = "auto") -> Model:
    """Opens a job's `model/` folder. `device` is `auto`, `cuda`, `mps` or `cpu`."""
    description = read_description(Path(folder))
    if not description.head_trained:
        raise InputError(f"{folder} has no trained head, so it serves only as a job's segmenter.weights")
    found = local_device("cpu" if device == "auto" and gpu_problem() else device)
    model = Model(Path(folder), description, found, training_precision(found))
    _ = model.segmenter  # Damaged weights should show now, not at the first image.
    return model


def _checked_array(image: np.ndarray, bands: tuple[int, ...] | None) -> np.ndarray:
    try:
        pixels = pick_bands(np.asarray(image), bands) if bands else np.asarray(image)
    except FileError as error:
        raise InputError(
            f"the image lacks a band ({error.detail}); give all the bands that its file would have"
        ) from None
    well_shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32)
    if pixels.dtype not in (np.uint8, np.uint16, np.float32) or not well_shaped or not pixels.size:
        raise InputError(
            f"the image is {pixels.dtype} {list(pixels.shape)}; give uint8, uint16 or float [H, W, 3] RGB"
        )
    return as_rgb(pixels)
