"""A training's step count and loss curve, which its checkpoints include."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dpl_core.training.distributed import ProcessGroup

Curve = list[tuple[int, dict[str, float]]]  # Each point is a step and the mean losses since the last point.


@dataclass
class History:
    device: torch.device
    step: int = 0
    curve: Curve = field(default_factory=list)
    recent: list[Tensor] = field(default_factory=list)  # Left on the device, so that no step waits for them.

    def add(self, terms: Tensor) -> None:
        self.step += 1
        self.recent.append(terms)

    def add_point(self, names: list[str], group: ProcessGroup) -> dict[str, float]:
        """Averages the recent losses over steps and workers. Only here do the workers exchange them."""
        total = group.all_reduce(torch.stack(self.recent).mean(0))
        means = dict(zip(names, (total / group.world_size).tolist(), strict=True))
        self.curve.append((self.step, means))
        self.recent.clear()
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "curve": self.curve, "recent": self.recent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.curve = state["step"], state["curve"]
        self.recent = [terms.to(self.device) for terms in state["recent"]]
