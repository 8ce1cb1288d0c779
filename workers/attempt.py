"""What the controller hands to a driver, and how the driver answers."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dpl_core.store.folders import JobFolder

OUTCOME = "attempt_ended"  # The event with `attempt` and `error`, which is null on success.
SWEEP_MARK = "s"  # Starts a sweep's id, so that a client can tell its route from the id alone.

Kind = Literal["job", "sweep"]


class Placement(BaseModel):
    model_config = ConfigDict(frozen=True)

    device: Literal["cuda", "mps", "cpu"]
    workers: int
    cpus: int  # For each worker.
    copies: int = 1  # A sweep's trials that run at once, each with that many workers.

    def total(self) -> dict[str, int]:
        workers = self.copies * self.workers
        return {"CPU": workers * self.cpus, "GPU": workers * (self.device == "cuda")}


class Attempt(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    kind: Kind
    document: dict[str, Any]
    placement: Placement
    folder: Path
    store: Path
    data_roots: tuple[Path, ...]
    single_machine: bool

    @property
    def job_folder(self) -> JobFolder:
        return JobFolder(self.folder)
