"""Dual Path Learning. The public names are `load_model`, `Model` and `InputError`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpl_core.errors import InputError

if TYPE_CHECKING:
    from dpl_core.model.load import Model, load_model

__all__ = ["InputError", "Model", "load_model"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: the API process imports this package and must stay free of torch.
    if name in __all__:
        return getattr(import_module("dpl_core.model.load"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
