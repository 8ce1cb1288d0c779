"""What one Ray Tune trial does: it drives jobs, which train through Ray Train."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import TypeVar

from filelock import FileLock
from ray import tune

from dpl_core.data.check.manifest import require_same_weights
from dpl_core.errors import InterruptionError, StoppedError, WorkError, explained
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.report.selection import score_of
from dpl_core.run import conclude_job, plan_job
from dpl_core.spec.documents import validate
from dpl_core.spec.job import Job
from dpl_core.store.events import EventLog
from dpl_core.store.keys import with_inputs
from dpl_core.store.leases import require_lease
from dpl_core.store.stages import Store
from dpl_core.sweeps.folder import Record, SweepFolder
from dpl_core.sweeps.workload import CheckedData
from workers.attempt import Attempt
from workers.failures import as_interruption
from workers.inputs import checked_data
from workers.logs import log_failure, log_to
from workers.retries import RetryBudget
from workers.stalls import ending_if_stalled
from workers.train import Trainer

logger = logging.getLogger(__name__)

ROUND, SCORE = "round", "validation_miou"  # What a search reports to Tune.
POLL_SECONDS = 1.0

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class TrialRunner:
    attempt: Attempt
    data: CheckedData
    hardware: Hardware | None  # Only `auto` asks for it.

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.attempt.folder, self.attempt.own.lease)

    @property
    def store(self) -> Store:
        return Store(self.attempt.store)

    def known_hardware(self) -> Hardware:
        assert self.hardware
        return self.hardware

    def run_whole(self, record: Record) -> None:
        with self._running([record]):
            self._conclude(record, self._trainer(record))

    def run_by_rounds(self, records: Sequence[Record]) -> None:
        """A sample's seeds go round by round together, so that Tune stops or keeps them all."""
        with self._running(records):
            trainers = [self._trainer(record) for record in records]
            last = len(trainers[0].plan.rounds) - 1
            for number in range(min(1, last), last + 1):
                scores = [self._validate(*pair, number) for pair in zip(records, trainers, strict=True)]
                if number == last:  # Before the report, from which a stopped trial never returns.
                    for record, trainer in zip(records, trainers, strict=True):
                        self._conclude(record, trainer)
                tune.report({ROUND: number, SCORE: fmean(scores)})

    @contextmanager
    def _running(self, records: Sequence[Record]) -> Iterator[None]:
        """The locks make a sample that is drawn twice wait for itself."""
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
                log_failure(error)
                for record in records:
                    if self.folder.record(record.id).state == "started":
                        self.folder.update(record.id, state="failed", error=str(explained(error)))

    def _trainer(self, record: Record) -> Trainer:
        attempt = self.attempt.model_copy(update={"folder": self.folder.trial(record.id).path})
        return Trainer(with_retries(attempt, partial(self._plan, record)), attempt)

    def _plan(self, record: Record) -> Plan:
        folder, job = self.folder.trial(record.id), validate(Job, record.job)
        log_to(folder.log)
        # Nothing has checked a drawn sample's paths.
        self.data.add(job, self.attempt.data_roots, partial(checked_data, attempt=self.attempt))
        require_same_weights(job, self.folder)
        return plan_job(job, self.data.of(job), self.store, folder, self.known_hardware, folder.events.append)

    def _validate(self, record: Record, trainer: Trainer, number: int) -> float:
        """The best validation score up to a round. No test label is read on the way."""
        log_to(trainer.attempt.job_folder.log)
        stages = [evaluations["validation"] for evaluations in trainer.plan.rounds[: number + 1]]
        with_retries(trainer.attempt, partial(trainer.complete, with_inputs(stages)))
        scores = [score_of(trainer.plan, self.store, stage)["miou"] for stage in stages]
        self.folder.update(record.id, validation=scores)
        return max(scores)

    def _conclude(self, record: Record, trainer: Trainer) -> None:
        folder = trainer.attempt.job_folder
        log_to(folder.log)

        def finish() -> None:
            trainer.complete(trainer.plan.stages)
            with ending_if_stalled(trainer.attempt):
                conclude_job(trainer.plan, self.store, folder, folder.events.append)

        with_retries(trainer.attempt, finish)
        self.folder.update(record.id, state="succeeded")


def with_retries(attempt: Attempt, work: Callable[[], Answer]) -> Answer:
    """Tries a trial's interrupted work again, as the controller would a job's, but for this trial alone."""
    events, budget, offset = attempt.job_folder.events, RetryBudget(), 0
    while True:
        try:
            with as_interruption():
                offset = events.size()
                return work()
        except InterruptionError as error:
            budget = budget.after(events, offset)
            if verdict := budget.verdict(str(error)):
                raise WorkError(verdict) from None
            logger.warning("%s; the trial goes on from its last checkpoint", error)
        _wait_for_next_try(events, budget, attempt.heartbeat_seconds)


def _wait_for_next_try(events: EventLog, budget: RetryBudget, heartbeat_seconds: float) -> None:
    """A pause or a cancellation ends the wait. Errors of the storage do not, since it may be what failed."""
    if not (delay := budget.delay_seconds(heartbeat_seconds)):
        return
    deadline, stage = time.monotonic() + delay, f"waiting for {budget.next_try(heartbeat_seconds)}"
    with suppress(OSError):
        events.append("progress", stage=stage, step=0, steps=1, fraction=budget.furthest, eta_seconds=None)
    while (left := deadline - time.monotonic()) > 0:
        with suppress(OSError):
            require_lease(events.lease)
        time.sleep(min(left, POLL_SECONDS))
