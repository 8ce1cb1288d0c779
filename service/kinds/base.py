"""What a kind of job defines. All kinds share one life cycle, one SQL table and the same routes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from dpl_core.data.formats.listing import Roots
from dpl_core.spec.documents import Document, absolute, merge
from dpl_core.spec.job import Resources
from dpl_core.store.folders import JobFolder
from service.job_models import job_model, model_folder
from service.settings import Settings
from service.uploads import Uploads
from workers.attempt import Placement


@dataclass(frozen=True)
class Kind(ABC):
    """A subclass's docstring describes its POST route in the API's documentation."""

    name: str
    id_prefix: str  # An id is this and 12 hexadecimal digits, so it must not be such a digit itself.

    schema: ClassVar[type[BaseModel]]  # The model of the submitted document, for the API's documentation.
    example: ClassVar[Document]  # A document for the API's documentation to show.
    # These are given as `module:name`, so that only the process that calls one imports it.
    entry_point: ClassVar[str]  # Ray's driver calls this function with the `Attempt`.
    mirror: ClassVar[str | None] = None  # A `RunMirror`, without which there is no MLflow run.
    show_result: ClassVar[str | None] = None  # The CLI calls this with the result and the job's folder.

    is_listed: ClassVar[bool] = True  # Whether `dpl jobs` lists it.
    own_keys: ClassVar[tuple[str, ...]] = ()  # The keys by which the client tells its document from a job.

    @property
    def route(self) -> str:
        return f"/v1/{self.name}s"

    @abstractmethod
    def validated(self, document: Document) -> Document:
        """Returns the document to store, which has a `name`. Raises `InputError` for a bad one."""

    @abstractmethod
    def artifacts(self, folder: JobFolder) -> list[Path]:
        """Returns the files, and the folders of files, that may be downloaded once they exist."""

    def with_paths(self, document: Document, change: Callable[[str], str]) -> Document:
        """Returns the document with `change(path)` in place of each path that it names."""
        return document

    def require_paths(self, document: Document, roots: Roots) -> None:  # noqa: B027
        """Refuses a document whose paths are missing, or lie outside the roots. It reads no images."""

    def local_files(self, document: Document) -> Iterable[Path]:
        """Returns the files on this machine that the document's work would read, for an upload."""
        return ()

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

    def read(self, document: Document, folder: Path, overrides: Document) -> Document:
        """Validates a user's document. Its paths start at `folder`, and the overrides' at the current one."""
        own = self.with_paths(document, partial(absolute, folder=folder))
        return self.validated(merge(own, self.with_paths(overrides, partial(absolute, folder=Path.cwd()))))

    def paths(self, document: Document) -> list[str]:
        """Returns each path that the document names, once."""
        found: dict[str, str] = {}
        self.with_paths(document, lambda path: found.setdefault(path, path))
        return list(found)

    def with_model_folders(self, document: Document, settings: Settings) -> Document:
        """Replaces each `job:ID` with its model's folder, and refuses a job that has no such model."""
        names = [path for path in self.paths(document) if path.startswith("job:")]
        folders = {name: str(model_folder(name, settings)) for name in names}
        return self.with_paths(document, lambda path: folders.get(path, path))

    def checked(self, submitted: Document, settings: Settings) -> Document:
        """Returns the document to store, in which `job:ID` stands as it was written."""
        document = self.validated(submitted)
        self.require_paths(self.with_model_folders(document, settings), self._roots(document, settings))
        return document

    def accepted(self, document: Document, folder: JobFolder, settings: Settings) -> None:
        """Keeps the uploads that a job names from `dpl gc`. It is called once the job is queued."""
        uploads = Uploads.of(settings.home)
        uploads.pin(set(filter(None, map(uploads.tree_of, self.paths(document)))), folder)

    def for_attempt(self, document: Document, settings: Settings) -> tuple[Document, tuple[Path, ...]]:
        """Returns the driver's document and the roots under which it may read. It checks no path."""
        resolved = self.with_paths(document, lambda path: str(job_model(path, settings) or path))
        return resolved, self._roots(document, settings)

    def _roots(self, document: Document, settings: Settings) -> tuple[Path, ...]:
        """Adds to the data roots only those models and uploads that the document names."""
        uploads, roots = Uploads.of(settings.home), list(settings.data_root)
        for path in self.paths(document):
            if model := job_model(path, settings):
                roots.append(model.parent.resolve() / model.name)
            elif tree := uploads.tree_of(path):
                roots += [tree, uploads.blobs]
        return tuple(dict.fromkeys(roots))
