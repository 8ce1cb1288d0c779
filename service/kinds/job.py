"""The kind `job`, which adapts one model."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from dpl_core.data.check.paths import require_paths
from dpl_core.data.formats.listing import Roots
from dpl_core.disk import exists
from dpl_core.spec.documents import Document, merge, resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from dpl_core.sweeps.files import Change, with_job_paths
from service.kinds.base import Kind

EXAMPLE: Document = {
    "name": "day-to-night",
    "classes": ["background", "road", "car"],
    "source": {"images": "/data/day/images", "labels": "/data/day/labels"},
    "target": {"images": "/data/night/images"},
    "test": {"images": "/data/night-test/images", "labels": "/data/night-test/labels"},
}


class JobKind(Kind):
    """Checks the document and its paths now. The job itself reads every file before it trains."""

    schema = Job
    example = EXAMPLE
    entry_point = "workers.job:drive_job"
    mirror: ClassVar[str | None] = "workers.tracking.job:JobMirror"
    show_result = "service.cli.terminal:show_result"

    def validated(self, document: Document) -> Document:
        return resolve_job(document).document()

    def artifacts(self, folder: JobFolder) -> list[Path]:
        return [folder.choices, *folder.outputs]

    def with_paths(self, document: Document, change: Change) -> Document:
        return with_job_paths(document, change)

    def require_paths(self, document: Document, roots: Roots) -> None:
        require_paths(resolve_job(document), roots)

    def local_files(self, document: Document) -> Iterable[Path]:
        from service.kinds.local_files import files_of_jobs

        return files_of_jobs([resolve_job(document)])

    def view(self, document: Document, folder: JobFolder) -> Document:
        view = super().view(document, folder)
        if exists(folder.choices):
            chosen = read_json(folder.choices)
            view.update(job=merge(document, chosen["settings"]), choices=chosen["choices"])
        return view
