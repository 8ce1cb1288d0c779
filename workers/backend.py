"""Ray Train's backend on one machine. Train's controller imports this, so it imports none of the method."""

from dataclasses import dataclass

from ray.train.backend import Backend
from ray.train.torch import TorchConfig


class _OneMachineBackend(Backend):
    share_cuda_visible_devices = True


@dataclass
class OneMachineConfig(TorchConfig):
    """Leaves the process group to the workers: the stock backend's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend
