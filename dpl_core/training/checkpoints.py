"""Everything that a training needs to go on exactly where it stopped."""

import logging
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from dpl_core.store.files import replacing
from dpl_core.training.team import Team

logger = logging.getLogger(__name__)

Curve = list[tuple[int, dict[str, float]]]  # Step, and the mean losses since the point before.


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state_dict: Any, /) -> Any: ...


def save_checkpoint(path: Path, parts: Mapping[str, Stateful], curve: Curve) -> None:
    """No random state is kept: each step seeds its own."""
    with replacing(path) as draft:
        torch.save(
            {"curve": curve, "parts": {name: part.state_dict() for name, part in parts.items()}}, draft
        )


def restore_checkpoint(path: Path, parts: Mapping[str, Stateful], team: Team) -> Curve:
    """The curve so far, which ends at the step to go on from."""
    saved = team.from_leader(_read(path) if team.leads else None)
    if saved is None:
        return []
    for name, part in parts.items():
        if state := saved["parts"][name]:  # A loss scaler has none on hardware that does not need it.
            part.load_state_dict(state)
    return saved["curve"]


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        return None
    except (RuntimeError, EOFError, pickle.UnpicklingError):
        logger.warning("%s is damaged, so its stage starts again", path)
        return None
