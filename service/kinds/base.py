"""What a kind of job defines. All kinds share one life cycle, one SQL table and the same routes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from dpl_core.spec.documents import Document
from dpl_core.spec.job import Resources
from dpl_core.store.folders import JobFolder
from service.settings import Settings
from workers.attempt import Placement


@dataclass(frozen=True)
class Kind(ABC):
    """A subclass's docstring describes its POST route in the API's documentation."""

    name: str
    id_prefix: str  # An id is this and 12 hexadecimal digits, so it must not be such a digit itself.

    schema: ClassVar[type[BaseModel]]  # The model of the submitted document, for the API's documentation.
    # These are given as `module:name`, so that only the process that calls one imports it.
    entry_point: ClassVar[str]  # Ray's driver calls this function with the `Attempt`.
    mirror: ClassVar[str | None] = None  # A `RunMirror`, without which there is no MLflow run.
    show_result: ClassVar[str | None] = None  # The CLI calls this with the result and the job's folder.

    is_listed: ClassVar[bool] = True  # Whether `dpl jobs` lists it.

    @property
    def route(self) -> str:
        return f"/v1/{self.name}s"

    @abstractmethod
    def checked(self, submitted: Document, settings: Settings) -> Document:
        """Returns the document to store, which has a `name`. Raises `InputError` for a bad one."""

    @abstractmethod
    def artifacts(self, folder: JobFolder) -> list[Path]:
        """Returns the files that may be downloaded, once they exist."""

    def accepted(self, document: Document, folder: JobFolder, settings: Settings) -> None:  # noqa: B027
        """Called once the job is queued."""

    def for_attempt(self, document: Document, settings: Settings) -> tuple[Document, tuple[Path, ...]]:
        """Returns the document that the driver gets, and the roots under which it may read."""
        return document, settings.data_root

    def resources(self, document: Document) -> Resources:
        return Resources(**document.get("resources", {}))

    def reservation(self, document: Document, asked: Placement, room: int) -> Placement:
        """Returns what to reserve, given what `resources` asks for and how many copies the cluster fits."""
        return asked

    def result_file(self, folder: JobFolder) -> Path:
        return folder.result

    def view(self, document: Document, folder: JobFolder) -> Document:
        """Returns the fields of the API's `JobView` that differ between kinds."""
        return {"job": document, "choices": [], "sweep": None, "workload": None}

    def trial_folders(self, folder: JobFolder) -> list[Path]:
        """Returns the job folders inside this one, each of which pins stages of its own."""
        return []
