"""The kind `sweep`, which runs many trials of one job."""

from pathlib import Path

from dpl_core.data.check.paths import require_paths
from dpl_core.spec.documents import Document
from dpl_core.spec.job import Resources
from dpl_core.spec.sweep import Sweep
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from dpl_core.sweeps.folder import TRIAL_FILE, SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from service.kinds.base import Kind
from service.kinds.job import job_outputs
from service.settings import Settings
from workers.attempt import Placement


class SweepKind(Kind):
    """Checks every variant's document and paths now. `workload` follows once the files have been read."""

    schema = Sweep
    entry_point = "workers.sweep:run_sweep"
    mirror = "workers.tracking.sweep:SweepMirror"
    show_result = "service.cli.terminal:show_table"

    def checked(self, submitted: Document, settings: Settings) -> Document:
        sweep = resolve_sweep(submitted)
        for trial, *_ in known_variants(sweep):
            require_paths(trial.job, settings.data_root)
        return sweep.model_dump(mode="json")

    def artifacts(self, folder: JobFolder) -> list[Path]:
        sweep = SweepFolder(folder.path)
        paths = [sweep.table(each.suffix) for each in FORMATS.values()]
        for trial in (sweep.trial(record.id) for record in sweep.records()):
            paths += [trial.path / TRIAL_FILE, trial.log, *job_outputs(trial)]
        return paths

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
            "workload": read_json(workload) if workload.exists() else None,
        }

    def trial_folders(self, folder: JobFolder) -> list[Path]:
        return list(SweepFolder(folder.path).trials.glob("*"))
