"""The kind `job`, which adapts one model."""

from pathlib import Path
from typing import ClassVar

from dpl_core.data.check.paths import require_paths
from dpl_core.spec.documents import Document, merge, resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from service.kinds.base import Kind
from service.settings import Settings


class JobKind(Kind):
    """Checks the document and its paths now. The job itself reads every file before it trains."""

    schema = Job
    entry_point = "workers.job:drive_job"
    mirror: ClassVar[str | None] = "workers.tracking.job:JobMirror"
    show_result = "service.cli.terminal:show_result"

    def checked(self, submitted: Document, settings: Settings) -> Document:
        job = resolve_job(submitted)
        require_paths(job, settings.data_root)
        return job.document()

    def artifacts(self, folder: JobFolder) -> list[Path]:
        return job_outputs(folder)

    def view(self, document: Document, folder: JobFolder) -> Document:
        view = super().view(document, folder)
        if folder.choices.exists():
            chosen = read_json(folder.choices)
            view.update(job=merge(document, chosen["settings"]), choices=chosen["choices"])
        return view


def job_outputs(folder: JobFolder) -> list[Path]:
    models = [*sorted(folder.model.glob("*")), *sorted(folder.source_only.glob("*"))]
    return [folder.result, folder.report, folder.scores, folder.choices, *models]
