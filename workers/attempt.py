"""What the controller hands to a driver, and how the driver answers."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dpl_core.store.folders import JobFolder

OUTCOME = "attempt_ended"  # The event with `attempt` and `error`, which is null on success.


class Placement(BaseModel):
    model_config = ConfigDict(frozen=True)

    device: Literal["cuda", "mps", "cpu"]
    workers: int
    cpus: int  # For each worker.

    def total(self) -> dict[str, int]:
        return {"CPU": self.workers * self.cpus, "GPU": self.workers * (self.device == "cuda")}


class Attempt(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    job: dict[str, Any]
    placement: Placement
    folder: Path
    store: Path
    data_roots: tuple[Path, ...]
    single_machine: bool

    @property
    def job_folder(self) -> JobFolder:
        return JobFolder(self.folder)
