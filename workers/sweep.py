"""Runs a sweep on Ray Tune."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import ray
from ray import tune

from dpl_core.errors import InputError, StoppedError, WorkError
from dpl_core.spec.documents import Document, validate
from dpl_core.spec.sweep import Search, Sweep
from dpl_core.store.files import replacing, write_json
from dpl_core.store.keys import Stage, with_inputs
from dpl_core.store.leases import require_lease
from dpl_core.store.pins import mark_finished, pin
from dpl_core.sweeps.folder import Record, SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.progress import SweepProgress
from dpl_core.sweeps.table import build_table
from dpl_core.sweeps.trials import Trial, identity, label_of, trials_of
from dpl_core.sweeps.workload import describe_workload, plan_sweep
from workers.attempt import Attempt
from workers.nodes import checked_data
from workers.retries import MAX_TRIES
from workers.search import Point, SampleLog, search_options, search_space, settings_at
from workers.trial_runner import TrialRunner

logger = logging.getLogger(__name__)

DIED = "the trial's process died again and again, most often because the machine ran out of memory"
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Scores go to the table and to MLflow.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial that fails has no score.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def run_sweep(attempt: Attempt) -> None:
    sweep, folder = validate(Sweep, attempt.document), SweepFolder(attempt.folder, attempt.own.lease)
    runner = TrialRunner(attempt)
    variants = plan_sweep(sweep, partial(checked_data, attempt=attempt), runner.hardware)
    trials = [trial for trial, _ in chain(*variants)]
    stages = with_inputs(stage for _, plan in chain(*variants) for stage in plan.stages)
    pin(attempt.store, folder.path, stages)
    workload = describe_workload(sweep, variants, attempt.store)
    write_json(folder.workload, workload)
    folder.events.append("planned", **workload)
    logger.info("%s", workload["summary"])

    for record in folder.records():
        if record.state in ("started", "failed"):
            folder.update(record.id, state="waiting", error=None)
    if sweep.search:
        _run_search(sweep, sweep.search, runner, trials[0])
    else:
        _run_grid(sweep, runner, trials, stages)
    _write_table(sweep, folder)
    # A failed trial keeps its checkpoints, for when the sweep is submitted again.
    finished = [folder.trial(record.id) for record in folder.records() if record.state != "failed"]
    for each in (folder, *finished):
        mark_finished(attempt.store, each.path)


def _run_grid(sweep: Sweep, runner: TrialRunner, trials: list[Trial], stages: Sequence[Stage]) -> None:
    # Seeds share nothing, so with those side by side the first trials need not wait for each other.
    records = [_enrol(runner.folder, trial) for trial in trials]
    if unfinished := [record.id for record in records if record.state != "succeeded"]:
        options = {"max_concurrent_trials": runner.attempt.placement.copies}
        _tune(sweep, runner, stages, {"trial": tune.grid_search(unfinished)}, options)


def _run_search(sweep: Sweep, search: Search, runner: TrialRunner, example: Trial) -> None:
    events = runner.folder.events
    earlier = [event["point"] for _, event in events.read() if event["type"] == "sample"]
    options = search_options(search, earlier, example.job.seed, runner.attempt.placement.copies)
    _tune(sweep, runner, [], search_space(search, example.settings), options, SampleLog(events, [*earlier]))


def _trial(point: Point, runner: TrialRunner, sweep: Sweep) -> None:
    records = _records_at(sweep, runner.folder, point)
    if not sweep.search:
        runner.run_whole(*records)
    elif any(record.state != "failed" for record in records):
        runner.run_by_rounds(records)


def _enrol(folder: SweepFolder, trial: Trial) -> Record:
    return folder.enrol(trial.variant, trial.settings, trial.job.document())


def _records_at(sweep: Sweep, folder: SweepFolder, point: Point) -> list[Record]:
    if not sweep.search:
        return [folder.record(point["trial"])]
    settings = settings_at(sweep.search, point)
    try:
        return [_enrol(folder, trial) for trial in trials_of(sweep, settings)]
    except InputError as refusal:  # Ranges that are valid at their ends may not be so in between.
        variant = label_of(settings)
        records = [folder.enrol(variant, settings, identity(variant, seed)) for seed in sweep.seeds or ()]
        return [folder.update(record.id, state="failed", error=str(refusal)) for record in records]


@dataclass(eq=False)
class _TrialWatcher(tune.Callback):
    """Reports progress and closes the trials' records. It runs in the driver, which outlives them."""

    sweep: Sweep
    folder: SweepFolder
    progress: SweepProgress
    stopping: list[Any] | None = None  # The trials that were running when the sweep was told to stop.

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        try:
            require_lease(self.folder.lease)
            self.progress.report()
        except StoppedError:  # Ending now would take the trials' workers before their last checkpoints.
            watched = trials if self.stopping is None else self.stopping
            self.stopping = [trial for trial in watched if trial.status == "RUNNING"]
            if not self.stopping:
                raise

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._close(trial.config, "stopped", None)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._close(trial.config, "failed", DIED)

    def _close(self, point: Point, state: str, error: str | None) -> None:
        with suppress(StoppedError):
            for record in _records_at(self.sweep, self.folder, point):
                if record.state in ("waiting", "started"):  # A trial that ended by itself has said how.
                    record = self.folder.update(record.id, state=state, error=error)
                logger.info("Trial %s (%s): %s", record.id, record.job["name"], record.error or record.state)


def _tune(
    sweep: Sweep,
    runner: TrialRunner,
    stages: Sequence[Stage],
    space: Point,
    options: Document,
    *callbacks: Any,
) -> None:
    progress = SweepProgress(sweep, runner.folder, runner.attempt.store, stages)
    os.environ.update(_TUNE_ENVIRONMENT)
    ray.init(address="auto", ignore_reinit_error=True)
    # A trial only drives. With Tune's usual CPU it would keep that from its own workers.
    # On the head, no pre-emption reaches it.
    bundle = {"memory": 1, "node:__internal_head__": 0.001}
    trainable = tune.with_resources(
        tune.with_parameters(_trial, runner=runner, sweep=sweep), tune.PlacementGroupFactory([bundle])
    )
    with tempfile.TemporaryDirectory(prefix="tune-", dir=runner.attempt.own.path) as scratch:
        tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(reuse_actors=True, **options),
            run_config=tune.RunConfig(
                name=runner.attempt.id,
                storage_path=scratch,
                callbacks=[*callbacks, _TrialWatcher(sweep, runner.folder, progress)],
                failure_config=tune.FailureConfig(max_failures=MAX_TRIES),  # Of the trial's own process.
                verbose=0,
            ),
        ).fit()


def _write_table(sweep: Sweep, folder: SweepFolder) -> None:
    require_lease(folder.lease)
    table, records = build_table(sweep, folder), folder.records()
    for each in FORMATS.values():
        with replacing(folder.table(each.suffix)) as draft:
            draft.write_text(each.write(table), encoding="utf-8", newline="")
    folder.events.report_progress("table", 1.0)
    folder.events.append("table_written")
    if not any(record.state == "succeeded" for record in records):
        causes = (f"{record.job['name']}: {record.error}" for record in records if record.error)
        raise WorkError(f"no trial succeeded. {next(causes, 'The log says why.')}")
