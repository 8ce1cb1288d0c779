"""The loader that MLflow calls for a job's logged model."""

import base64
import binascii
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dpl_core.errors import InputError
from dpl_core.model.load import Model, load_model


@dataclass(frozen=True)
class BatchModel:
    model: Model

    def predict(self, images: Any, params: dict[str, Any] | None = None) -> np.ndarray | list[Any]:
        """Returns [N, H, W] class indexes, or a list of masks if their sizes differ or they are `png` files.

        `images` is an RGB array [N, H, W, 3], or a list or one column of image files, as bytes or base64.
        """
        params = params or {}
        if hasattr(images, "columns"):  # MLflow's server makes a DataFrame of records.
            images = images.iloc[:, 0]
        scale = params.get("scale") or None  # MLflow's parameters need a default, which is 0.
        masks = [
            self._predict(image, dual=bool(params.get("dual")), scale=scale)
            for image in ([images] if isinstance(images, str | bytes) else images)
        ]
        if params.get("png"):
            return list(map(_as_base64_png, masks))
        return np.stack(masks) if len({mask.shape for mask in masks}) == 1 else masks

    def _predict(self, image: Any, **options: Any) -> np.ndarray:
        if isinstance(image, str | bytes):
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "image")).write_bytes(_file_content(image))
                return self.model.predict(file, **options)
        pixels = np.asarray(image)
        if pixels.ndim != 3:
            raise InputError("give images as [N, H, W, 3], or as a list of files in bytes or base64")
        # JSON's numbers arrive in 64 bits.
        converted = pixels.astype(self.model.description.input_type) if pixels.dtype == np.int64 else pixels
        if converted is not pixels and not np.array_equal(converted, pixels):
            raise InputError(f"the samples do not fit the model's {self.model.description.input_type}")
        return self.model.predict(converted, **options)


def _file_content(image: str | bytes) -> bytes:
    """Text is always base64 and never a path, so that a served model opens none of its server's files."""
    try:
        return base64.b64decode("".join(image.split()), validate=True) if isinstance(image, str) else image
    except (binascii.Error, ValueError):
        raise InputError("an image that is given as text must be its file in base64") from None


def _as_base64_png(mask: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _load_pyfunc(path: str) -> BatchModel:
    return BatchModel(load_model(path))
