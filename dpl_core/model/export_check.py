"""Compares an exported graph with the model that it was made from."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch

from dpl_core.data.formats.intensity import FULL_SCALE
from dpl_core.errors import WorkError
from dpl_core.method.metrics import mean_iou, overlaps, pixel_accuracy, total_confusion
from dpl_core.model.load import Model

# A graph that agrees with its model on a lower percentage of pixels is broken. The key is whether it is int8.
LEAST_ON_IMAGES, LEAST_ON_NOISE = {False: 98, True: 90}, {False: 90, True: 70}
NOISE_SIZE = (517, 301)


class Agreement(NamedTuple):
    """How closely an exported graph follows its model, in percent."""

    images: int  # The number of real images compared. 0 means that a generated one stood in for them.
    pixels: float
    miou: float  # With the model's masks as the truth.


def checked_agreement(model: Model, graph: Path, images: list[Path], int8: bool) -> Agreement:
    """Returns the agreement on the images or, without any, on noise. Raises if it is too low on either."""
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

    def compare(model: Model, arrays: Iterable[np.ndarray], count: int, least: int) -> Agreement:
        classes, dtype = len(model.classes), model.description.input_type
        masks = (
            (model.predict(each), session.run(None, {"images": each[None].astype(dtype)})[0][0])
            for each in arrays
        )
        confusion = total_confusion(masks, classes)
        if (pixels := pixel_accuracy(confusion)) < least:
            remedy = "; export it without --int8" if int8 else ""
            raise WorkError(
                f"the exported graph agrees with the model on only {pixels:.1f}% of the pixels{remedy}"
            )
        return Agreement(count, pixels, float(mean_iou(overlaps(confusion), range(classes))))

    # Tracing can fix the example's size in a graph, so an odd size is tried as well as the real ones.
    on_noise = compare(_for_arrays(model, largest_image=NOISE_SIZE), [_noise(model)], 0, LEAST_ON_NOISE[int8])
    if not images:
        return on_noise
    return compare(_for_arrays(model), map(model.read, images), len(images), LEAST_ON_IMAGES[int8])


def _noise(model: Model) -> np.ndarray:
    """Returns blurred noise in the model's range. Far more of its pixels are near a tie than of a photo's."""
    description = model.description
    black, white = model.scaling.limits if description.white_level else (0, 255)
    noise = torch.rand(1, 3, 6, 9, generator=torch.Generator().manual_seed(0))
    smooth = (
        torch.nn.functional.interpolate(noise, NOISE_SIZE[::-1], mode="bilinear")[0].permute(1, 2, 0).numpy()
    )
    image = black + smooth * (white - black)
    return (image if description.float_samples else image.clip(0, FULL_SCALE)).astype(description.input_type)


def _for_arrays(model: Model, **changes: Any) -> Model:
    """Returns a model that, like the graph, is given the chosen bands. `changes` alter its description."""
    return replace(model, description=model.description.model_copy(update={"bands": None, **changes}))
