"""Packs a model folder as an MLflow model."""

from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

import dpl_core

MODEL_REQUIREMENTS = (
    "imagecodecs",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "pydantic",
    "safetensors",
    "tifffile",
    "timm",
    "torch",
)


def save_pyfunc(model: Path, path: Path) -> None:
    """Saves an MLflow model with `dpl_core` inside, so that it loads where dpl-service is not installed."""
    mlflow.pyfunc.save_model(
        str(path),
        loader_module="dpl_core.results.pyfunc",
        data_path=str(model),
        code_paths=[str(Path(dpl_core.__file__).parent)],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in MODEL_REQUIREMENTS],
        signature=ModelSignature(
            inputs=None,  # A signature has room for one form of input, and the model takes arrays or files.
            outputs=Schema([TensorSpec(np.dtype("uint8"), (-1, -1, -1))]),
            params=ParamSchema(
                [
                    ParamSpec("dual", "boolean", False),
                    ParamSpec("scale", "double", 0.0),
                    ParamSpec("png", "boolean", False),
                ]
            ),
        ),
    )
