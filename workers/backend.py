"""The part of a worker that Ray Train's controller imports too. It avoids torch, to start sooner."""

from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig


class _OneMachineBackend(Backend):
    share_cuda_visible_devices = True


@dataclass
class OneMachineConfig(BackendConfig):
    """Leaves the process group to the workers: the stock backend's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend


def work(config: dict[str, Any]) -> None:
    """The function that Ray Train calls on each worker."""
    from workers.worker import compute_stages

    compute_stages(**config)
