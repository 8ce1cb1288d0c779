"""What the controller hands to a driver, and how the driver answers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dpl_core.spec.paths import AnyPath
from dpl_core.store.files import write_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.leases import Lease
from dpl_core.store.stages import Store

OUTCOME = "attempt_ended"  # The event with `attempt` and `error`, which is null on success.

# A driver's exit statuses, for the failures that it cannot write down.
DISK_FULL = os.EX_IOERR
HOME_UNSEEN = os.EX_CONFIG
STALLED = os.EX_TEMPFAIL
MOUNT_ADVICE = "Every Ray node needs the data roots and DPL_HOME at the same paths as the service."


class Placement(BaseModel):
    """The workers that the controller has reserved for an attempt."""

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
    """The files of one attempt alone. The controller removes them when the attempt has ended."""

    path: Path

    @property
    def file(self) -> Path:
        """The `Attempt` as JSON, which the driver is started with."""
        return self.path / "attempt.json"

    @property
    def lease(self) -> Lease:
        """The right to write to the job's folder. The controller revokes it to stop the attempt."""
        return Lease(self.path / "lease", owner=self.path.name)

    @property
    def request(self) -> Path:
        """Asks for a second set of workers. The controller renames it to `grant`, or removes it."""
        return self.path / "request"

    @property
    def grant(self) -> Path:
        """Exists while the attempt has a second set of workers. The driver removes it to give them back."""
        return self.path / "grant"


class Attempt(BaseModel):
    """One try at a job: all that its driver needs to know."""

    model_config = ConfigDict(frozen=True)

    id: str
    entry_point: str  # The function that the driver calls with this attempt, as `module:name`.
    document: dict[str, Any]
    placement: Placement
    folder: Path  # The job's folder, which all its attempts share.
    own: AttemptFolder
    store: Store
    data_roots: tuple[AnyPath, ...]
    owner: str  # The name of the person who submitted the job.
    single_machine: bool  # Whether it runs on the service's embedded Ray.
    side_by_side: bool  # Whether the cluster is large enough for a second set of workers.
    heartbeat_seconds: float
    stall_seconds: float

    def prepare(self) -> None:
        """Writes the attempt's file for its driver, and gives it the lease."""
        write_json(self.own.file, self.model_dump(mode="json"))
        self.own.lease.acquire()
        os.utime(self.own.lease.path, (0, 0))  # The driver has yet to renew it.

    @property
    def job_folder(self) -> JobFolder:
        return JobFolder(self.folder, self.own.lease)
