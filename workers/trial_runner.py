"""What one Ray Tune trial does: it drives jobs, which train through Ray Train."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean

from filelock import FileLock
from ray import tune

from dpl_core.disk import exists
from dpl_core.errors import InterruptionError, StoppedError, WorkError, explained
from dpl_core.plan.hardware import Hardware
from dpl_core.report.selection import score_of
from dpl_core.run import JobRun, plan_job
from dpl_core.spec.documents import validate
from dpl_core.spec.job import Job
from dpl_core.store.events import EventLog
from dpl_core.store.files import read_json, write_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import with_inputs
from dpl_core.store.leases import require_lease
from dpl_core.sweeps.folder import Record, SweepFolder
from workers.attempt import Attempt
from workers.failures import logged_failure
from workers.logs import log_to
from workers.nodes import checked_data, hardware_on_ray
from workers.retries import RetryBudget
from workers.stalls import ending_if_stalled
from workers.train import complete_on_ray

ROUND, SCORE = "round", "validation_miou"  # What a search reports to Tune.


@dataclass(frozen=True)
class TrialRunner:
    attempt: Attempt

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.attempt.folder, self.attempt.own.lease)

    def hardware(self) -> Hardware:
        """Returns the hardware of the sweep's first attempt, so that `auto` chooses alike in every trial."""
        if not exists(file := self.folder.hardware):
            write_json(file, asdict(hardware_on_ray(self.attempt, self.attempt.placement.workers)))
        return Hardware(**read_json(file))

    def run_whole(self, record: Record) -> None:
        with self._running([record]):
            self._conclude(record, self._plan(record))

    def run_by_rounds(self, records: Sequence[Record]) -> None:
        """Runs a sample's seeds round by round together, so that Tune stops or keeps them all."""
        with self._running(records):
            runs = [(record, self._plan(record)) for record in records]
            last = len(runs[0][1].plan.rounds) - 1
            for number in range(min(1, last), last + 1):
                if number == runs[0][1].plan.adaptation.unlabelled_rounds:
                    runs = [(record, self._with_start_chosen(run)) for record, run in runs]
                scores = [self._validate(record, run, number) for record, run in runs]
                if number == last:  # Before the report, from which a stopped trial never returns.
                    for record, run in runs:
                        self._conclude(record, run)
                tune.report({ROUND: number, SCORE: fmean(scores)})

    @contextmanager
    def _running(self, records: Sequence[Record]) -> Iterator[None]:
        """Marks trials as started, and as failed on an error. A sample that is drawn twice waits here."""
        with ExitStack() as locks:
            for record in records:
                locks.enter_context(FileLock(self.attempt.own.path / f"{record.id}.lock"))
                if self.folder.record(record.id).state != "succeeded":
                    self.folder.update(record.id, state="started", error=None)
            try:
                yield
            except StoppedError:
                pass
            except Exception as error:  # Not raised: Tune would try it again.
                message = str(explained(error))
                for record in records:
                    if self.folder.record(record.id).state == "started":
                        self.folder.update(record.id, state="failed", error=message)

    def _plan(self, record: Record) -> JobRun:
        folder, job = self.folder.trial(record.id), validate(Job, record.job)

        def plan() -> JobRun:
            data = checked_data(job, self.attempt)  # From the sweep's manifest, so all trials get the same.
            return plan_job(job, data, self.attempt.store, folder, self.hardware)

        return with_retries(self.attempt, folder, plan)

    def _validate(self, record: Record, run: JobRun, number: int) -> float:
        """Returns the best validation score up to a round. No test label is read on the way."""
        stages = [evaluations["validation"] for evaluations in run.plan.rounds[: number + 1]]
        # After the last round, the same workers do the small stages that remain, which spares a new start.
        rest = [run.plan.embedding, run.plan.timing] if len(stages) == len(run.plan.rounds) else []
        wanted = with_inputs([*stages, *rest])
        with_retries(self.attempt, run.folder, partial(complete_on_ray, run, self.attempt, wanted))
        scores = [score_of(run.plan, self.attempt.store, stage)["miou"] for stage in stages]
        self.folder.update(record.id, validation=scores)
        return max(scores)

    def _with_start_chosen(self, run: JobRun) -> JobRun:
        return with_retries(self.attempt, run.folder, partial(run.with_start_chosen, self._train))

    def _train(self, run: JobRun) -> None:
        complete_on_ray(run, self.attempt, run.stages)

    def _conclude(self, record: Record, run: JobRun) -> None:
        with_retries(self.attempt, run.folder, lambda: run.trained(self._train).conclude(self.attempt.owner))
        self.folder.update(record.id, state="succeeded")


def with_retries[Answer](attempt: Attempt, trial: JobFolder, work: Callable[[], Answer]) -> Answer:
    """Tries a trial's interrupted work again under a job's retry budget, and disturbs no other trial."""
    events, budget, offset = trial.events, RetryBudget(), 0
    while True:
        try:
            log_to(trial.log)
            offset = events.size()
            with ending_if_stalled(events, attempt.stall_seconds):
                return work()
        except StoppedError:
            raise
        except Exception as error:
            if not isinstance(failure := logged_failure(error), InterruptionError):
                raise failure from None
        budget = budget.after(events, offset)
        if message := budget.final_error(str(failure)):
            raise WorkError(message)
        _wait_for_next_try(events, budget, attempt.heartbeat_seconds)


def _wait_for_next_try(events: EventLog, budget: RetryBudget, heartbeat_seconds: float) -> None:
    """Sleeps for the retry's delay. A pause ends that; a storage error, its likely cause, does not."""
    deadline = time.monotonic() + (delay := budget.delay_seconds(heartbeat_seconds))
    with suppress(OSError):
        if delay:
            events.report_progress(f"waiting for {budget.next_try(heartbeat_seconds)}", budget.furthest)
    while (left := deadline - time.monotonic()) > 0:
        with suppress(OSError):
            require_lease(events.lease)
        time.sleep(min(left, 1))
