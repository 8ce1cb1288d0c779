"""The kind `sweep`, which runs many trials of one job."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from dpl_core.data.check.paths import require_paths
from dpl_core.data.formats.listing import Roots
from dpl_core.disk import exists, matching
from dpl_core.spec.documents import Document
from dpl_core.spec.job import Resources
from dpl_core.spec.sweep import Sweep
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from dpl_core.sweeps.files import Change, sweep_in, with_sweep_paths
from dpl_core.sweeps.folder import TRIAL_FILE, SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from service.kinds.base import Kind
from service.kinds.job import JobKind
from workers.attempt import Placement


class SweepKind(Kind):
    """Checks every variant's document and paths now. `workload` follows once the files have been read."""

    schema = Sweep
    example: ClassVar[Document] = {"job": JobKind.example, "grid": {"rounds": [1, 2]}, "seeds": [0, 1]}
    own_keys = ("job",)
    entry_point = "workers.sweep:run_sweep"
    mirror = "workers.tracking.sweep:SweepMirror"
    show_result = "service.cli.terminal:show_table"

    def validated(self, document: Document) -> Document:
        return resolve_sweep(document).model_dump(mode="json")

    def read(self, document: Document, folder: Path, overrides: Document) -> Document:
        return sweep_in(document, folder, overrides).model_dump(mode="json")

    def artifacts(self, folder: JobFolder) -> list[Path]:
        paths = [SweepFolder(folder.path).table(each.suffix) for each in FORMATS.values()]
        for trial in map(JobFolder, sorted(self.trial_folders(folder))):
            paths += [trial.path / TRIAL_FILE, trial.log, trial.choices, *trial.outputs]
        return paths

    def with_paths(self, document: Document, change: Change) -> Document:
        return with_sweep_paths(document, change)

    def require_paths(self, document: Document, roots: Roots) -> None:
        for trial, *_ in known_variants(Sweep(**document)):
            require_paths(trial.job, roots)

    def local_files(self, document: Document) -> Iterable[Path]:
        from service.kinds.local_files import files_of_jobs

        return files_of_jobs([trial.job for trial, *_ in known_variants(Sweep(**document))])

    def resources(self, document: Document) -> Resources:
        return super().resources(document["job"])

    def reservation(self, document: Document, asked: Placement, room: int) -> Placement:
        """Reserves for as many trials at once as the cluster fits. A search's seeds run one after another."""
        sweep = Sweep(**document)
        trials = sweep.variant_count() if sweep.search else sweep.trial_count()
        return asked.model_copy(update={"copies": max(1, min(sweep.parallel or trials, trials, room))})

    def result_file(self, folder: JobFolder) -> Path:
        return SweepFolder(folder.path).table("json")

    def view(self, document: Document, folder: JobFolder) -> Document:
        workload = SweepFolder(folder.path).workload
        return super().view(document["job"], folder) | {
            "sweep": {key: value for key, value in document.items() if key != "job"},
            "workload": read_json(workload) if exists(workload) else None,
        }

    def trial_folders(self, folder: JobFolder) -> list[Path]:
        return matching(SweepFolder(folder.path).trials, "*")
