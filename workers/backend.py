"""What Ray Train's controller imports. Without torch, it starts several seconds sooner."""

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
    from workers.worker import train_claimed

    train_claimed(config)
