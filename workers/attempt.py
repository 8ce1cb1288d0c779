"""What the controller hands to a driver, and how the driver answers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dpl_core.store.files import write_json
from dpl_core.store.folders import JobFolder

OUTCOME = "attempt_ended"  # The event with `attempt` and `error`, which is null on success.

# A driver's exit statuses, for the failures that it cannot write down.
DISK_FULL = os.EX_IOERR
HOME_UNSEEN = os.EX_CONFIG
STALLED = os.EX_TEMPFAIL
MOUNT = "Every Ray node needs the data roots and DPL_HOME at the same paths as the service."


class Placement(BaseModel):
    model_config = ConfigDict(frozen=True)

    device: Literal["cuda", "mps", "cpu"]
    workers: int
    cpus: int  # For each worker.
    copies: int = 1  # Trainings that run at once, each with that many workers.

    def total(self) -> dict[str, int]:
        workers = self.copies * self.workers
        return {"CPU": workers * self.cpus, "GPU": workers * (self.device == "cuda")}

    def describe(self, copies: int = 1) -> str:
        gpu = " and a GPU" * (self.device == "cuda")
        return f"{copies * self.workers} worker(s) with {self.cpus} CPU(s){gpu} each"

    def doubled(self) -> "Placement":
        return self.model_copy(update={"copies": 2 * self.copies})


@dataclass(frozen=True)
class AttemptFolder:
    """What belongs to one attempt alone. The controller removes it when the attempt has ended."""

    path: Path

    @property
    def lease(self) -> Path:
        """The `Attempt`. The controller takes it away to stop the attempt, and to keep it from writing."""
        return self.path / "attempt.json"

    @property
    def heartbeat(self) -> Path:
        return self.path / "heartbeat"

    @property
    def request(self) -> Path:
        """For a second set of workers. The controller renames it to `grant`, or refuses by removing it."""
        return self.path / "request"

    @property
    def grant(self) -> Path:
        return self.path / "grant"


class Attempt(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    entry_point: str  # The function that the driver calls with this attempt, as `module:name`.
    document: dict[str, Any]
    placement: Placement
    folder: Path
    own: AttemptFolder
    store: Path
    data_roots: tuple[Path, ...]
    single_machine: bool
    side_by_side: bool  # Whether to ask for a second set of workers in each round.
    heartbeat_seconds: float
    stall_seconds: float

    def grant(self) -> None:
        """Writes the attempt's file for its driver, and gives it the lease."""
        write_json(self.own.lease, self.model_dump(mode="json"))

    @property
    def job_folder(self) -> JobFolder:
        return JobFolder(self.folder, self.own.lease)
