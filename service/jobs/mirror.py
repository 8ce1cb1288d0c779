"""Keeps MLflow up to date with the jobs, in a thread of the controller, so that training never waits for it.

A job's `mirrored_version` moves only when MLflow has all of it: metrics, state and artifacts.
"""

import logging
import pkgutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import select, update

from dpl_core.disk import exists
from dpl_core.errors import WorkError
from service.jobs import transitions
from service.jobs.attempts import open_attempts
from service.jobs.database import OUTAGES, Database
from service.jobs.history import running_spans
from service.jobs.mirror_audit import audit
from service.jobs.tables import UNMIRRORED, JobRow, State
from service.kinds import KINDS
from service.settings import Settings
from workers.attempt import OUTCOME
from workers.tracking.runs import RunMirror, open_run, restore_run, set_state

logger = logging.getLogger(__name__)

EVENTS_AT_ONCE = 500
TICKS_A_BATCH = 10  # Metrics wait for a batch, which costs one request. A new state is sent at once.
MAX_TRIES = 10  # The delay doubles from two seconds, so they span 17 minutes.
MAX_DELETE_TRIES = 3  # Few, since a deleted job is hidden meanwhile.
OUTAGE_SECONDS = 30  # The longest delay before asking again whether MLflow is back.
FAILING_UPLOAD_SECONDS = 10  # How long other artifacts are tried after one fails, while metrics wait.
REASON_LENGTH = 400


@dataclass
class Tries:
    """The state of mirroring one version of a job. A new version, or a restart, begins afresh."""

    version: int
    run: RunMirror | None = None
    has_final_state: bool = False  # Whether MLflow has this version's state, and no event can change that.
    refusals: int = 0  # Counts the failures while MLflow answers.
    outages: int = 0  # Counts the failures while it does not.
    due: float = 0  # The time of the next try, by `Mirror.clock`.
    only_artifacts_fail: bool = False


@dataclass
class Mirror:
    database: Database
    client: Any  # An MlflowClient.
    settings: Settings
    clock: Callable[[], float] = time.monotonic
    tries: dict[str, Tries] = field(default_factory=dict)
    ticks: int = 0
    audited: int = 0  # The number of the last job whose run was looked for.

    def tick(self) -> None:
        """Mirrors what is due, under a lock, since two controllers would each make a run for a new job."""
        with suppress(Timeout), FileLock(self.settings.home / "mirror.lock", timeout=0):
            self.ticks += 1
            self._mirror_all(self._due_jobs())
            if self.ticks % TICKS_A_BATCH == 0:
                self.audited = audit(self.database, self.client, self.settings, self.audited)

    def _due_jobs(self) -> list[JobRow]:
        """Returns the jobs to mirror in this tick, oldest first."""
        with self.database() as session:
            changed = set(session.scalars(select(JobRow).where(UNMIRRORED)))
            running = set(session.scalars(select(JobRow).where(JobRow.state == State.RUNNING)))
        earlier, self.tries = self.tries, {}
        due = []
        for job in sorted(changed | running, key=lambda job: job.number):
            if not KINDS[job.kind].mirror or self._has_yet_to_start(job):
                self._record(job, mirrored_version=job.version)
                continue
            is_same_version = job.id in earlier and earlier[job.id].version == job.version
            tries = self.tries[job.id] = earlier[job.id] if is_same_version else Tries(job.version)
            sends_metrics = job in running and self.ticks % TICKS_A_BATCH == 0
            # Metrics do not wait for a failed upload's next try.
            may_send_metrics = self._is_due(tries) or tries.only_artifacts_fail
            if (job in changed and self._is_due(tries)) or (sends_metrics and may_send_metrics):
                due.append(job)
        return due

    def _has_yet_to_start(self, job: JobRow) -> bool:
        """Such a job gets no run yet, since MLflow cannot move a run's start to the end of the wait."""
        is_waiting = job.state in (State.QUEUED, State.PAUSED) and not job.mlflow_run_id
        return is_waiting and not self.settings.job_folder(job.id).events.size()

    def _mirror_all(self, jobs: list[JobRow]) -> None:
        """Sends every job's metrics and state before any artifact, since uploads can be slow."""
        if jobs and (outage := self._outage()):
            for job in jobs:
                self._fail(job, outage, is_outage=True)
            return
        sent = []
        for job in jobs:
            try:
                self._send_metrics(job)
                sent.append(job)
            except OUTAGES:
                raise
            except Exception as error:  # One job's failure must not delay the others.
                self.tries[job.id].only_artifacts_fail = False
                self._fail(job, f"its metrics did not reach MLflow: {_cause(error)}")
        for job in sent:
            tries = self.tries[job.id]
            if not self._is_due(tries):
                continue
            if cause := self._send_artifacts(job):
                tries.only_artifacts_fail = True
                self._fail(job, f"an artifact did not reach MLflow: {cause}")
                continue
            tries.refusals = tries.outages = 0
            version = job.version if tries.has_final_state else job.mirrored_version
            self._record(job, mirrored_version=version, mlflow_error=None, delete_refused=False)

    def _outage(self) -> str | None:
        """Returns why MLflow cannot be used at all, or None if it can."""
        try:
            self.client.get_experiment_by_name(self.settings.mlflow_experiment)
        except Exception as error:
            if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED"):
                return "MLflow refuses the service's login; set DPL_MLFLOW_TOKEN, and restart `dpl serve`"
            return f"MLflow does not answer: {_cause(error)}"
        return None

    def _send_metrics(self, job: JobRow) -> None:
        """Sends the new events' metrics, and then the job's state."""
        tries = self.tries[job.id]
        is_complete = self._log_is_complete(job)  # Before the log is read.
        run = tries.run = tries.run or self._open(job)
        events = run.folder.events.read(job.mirrored_offset)
        while batch := list(islice(events, EVENTS_AT_ONCE)):
            run.mirror([event for _, event in batch])
            self._record(job, mirrored_offset=batch[-1][0])
        if not tries.has_final_state:
            error = job.error["message"] if job.error else None
            seconds = sum(end - start for start, end in running_spans(self.database, job.id))
            set_state(self.client, run.experiment_id, run.run_id, job.state, error, seconds)
            tries.has_final_state = is_complete

    def _log_is_complete(self, job: JobRow) -> bool:
        """Whether the log has every event that came before the job's present state.

        A file server can show a log's end late, and a stopped attempt writes until it loses its lease.
        """
        folder = self.settings.job_folder(job.id)
        if job.state == State.RUNNING or not exists(folder.path):
            return True
        if job.state == State.SUCCEEDED:
            if not folder.events.latest(OUTCOME, job.log_offset):
                raise WorkError(f"{folder.events.path} does not show the job's last event")
            return True
        attempts = (each for each in open_attempts(self.database) if each.job_id == job.id)
        return not any(self.settings.attempt_folder(job.id, each.id).lease.is_held() for each in attempts)

    def _send_artifacts(self, job: JobRow) -> str | None:
        """Uploads new artifacts, going on after a failure. Returns the first failure's cause, if any."""
        run, cause, offset = self.tries[job.id].run, None, job.uploaded_offset
        deadline = time.monotonic() + FAILING_UPLOAD_SECONDS
        assert run
        try:
            if job.deleted and run.lacks_model():
                offset = 0
            for end, event in run.folder.events.read(offset):
                if end > job.mirrored_offset or (cause and time.monotonic() > deadline):
                    break
                try:
                    run.upload(event)
                except Exception as error:
                    cause = cause or _cause(error)
                offset = offset if cause else end
        except Exception as error:
            cause = cause or _cause(error)
        self._record(job, uploaded_offset=offset)
        return cause

    def _open(self, job: JobRow) -> RunMirror:
        """Restores the job's run if it was deleted, and starts it again if MLflow has lost it."""
        experiment_id, run_id = job.mlflow_experiment_id, job.mlflow_run_id
        if not (experiment_id and run_id and restore_run(self.client, run_id)):
            started_at = min(
                (start for start, _ in running_spans(self.database, job.id)), default=job.updated_at
            )
            experiment_id, run_id = open_run(
                self.client, self.settings.mlflow_experiment, job.id, job.document, started_at, job.owner
            )
            ids = {"mlflow_experiment_id": experiment_id, "mlflow_run_id": run_id}
            self._record(job, **ids, mirrored_offset=0, uploaded_offset=0)
            self.tries[job.id].has_final_state = False
        run_mirror = pkgutil.resolve_name(str(KINDS[job.kind].mirror))
        folder = self.settings.job_folder(job.id)
        return run_mirror(
            self.client, experiment_id, run_id, job.document, folder, self.settings.store, job.owner
        )

    def _is_due(self, tries: Tries) -> bool:
        return tries.refusals < MAX_TRIES and self.clock() >= tries.due

    def _fail(self, job: JobRow, reason: str, *, is_outage: bool = False) -> None:
        """Sets the time of the next try. An outage uses up none, so MLflow later gets everything."""
        tries = self.tries[job.id]
        tries.run = None
        if is_outage:
            tries.outages += 1
            tries.due = self.clock() + min(2 ** min(tries.outages, MAX_TRIES), OUTAGE_SECONDS)
        else:
            tries.refusals += 1
            tries.due = self.clock() + 2**tries.refusals
        if job.deleted and job.delete_refused:
            logger.warning("Job %s was deleted twice, so it goes although %s", job.id, reason)
            self._record(job, mirrored_version=job.version)
            return
        if job.deleted and (tries.refusals >= MAX_DELETE_TRIES or tries.outages >= MAX_TRIES):
            self._refuse_delete(job, reason)
        if tries.refusals >= MAX_TRIES:
            reason += f". Tried {MAX_TRIES} times; mend the cause, and restart `dpl serve` to try again"
        if job.delete_refused:
            reason += f". So it was not deleted; a second `dpl delete {job.id}` removes it all the same"
        if not job.mlflow_error or tries.refusals == MAX_TRIES:
            logger.warning("Job %s: %s", job.id, reason)
        self._record(job, mlflow_error=reason)

    def _refuse_delete(self, job: JobRow, reason: str) -> None:
        """Lists the job again, since its folder may hold the only copy of its model."""
        shown = {"deleted": False, "delete_refused": True, "error": job.error}
        transitions.move(self.database, job, State(job.state), f"not deleted, since {reason}", **shown)
        job.delete_refused = True

    def _record(self, job: JobRow, **values: Any) -> None:
        if changes := {name: value for name, value in values.items() if getattr(job, name) != value}:
            with self.database.begin() as session:
                session.execute(update(JobRow).where(JobRow.id == job.id).values(changes))
            for name, value in changes.items():
                setattr(job, name, value)


def _cause(error: Exception) -> str:
    """Shortens an error to one line of printable text, since an error can quote a proxy's whole page."""
    line = " ".join(str(error).split()) or type(error).__name__
    return "".join(filter(str.isprintable, line))[:REASON_LENGTH].rstrip(".")
