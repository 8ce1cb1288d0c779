"""The loader that MLflow calls for a job's logged model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dpl_core.model.load import Model, load_model


@dataclass(frozen=True)
class BatchModel:
    model: Model

    def predict(self, images: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        """Returns [N, H, W] class indexes for [N, H, W, 3] RGB images."""
        dual = bool(params and params.get("dual"))
        scale = (params or {}).get("scale") or None  # MLflow's parameters need a default, which is 0.
        return np.stack([self.model.predict(image, dual=dual, scale=scale) for image in images])


def _load_pyfunc(path: str) -> BatchModel:
    return BatchModel(load_model(path))
