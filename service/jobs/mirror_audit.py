"""Checks that MLflow still has the runs of the jobs that count as up to date."""

from typing import Any

from mlflow.exceptions import MlflowException
from sqlalchemy import select, update

from service.jobs.database import Database
from service.jobs.tables import JobRow, State
from service.settings import Settings

JOBS_AT_ONCE = 50
RUN_IS_GONE = (
    "its run is no longer in MLflow. Restore it there, or submit the job again for a new run. "
    "Deleting the job first copies it to MLflow again"
)


def audit(database: Database, client: Any, settings: Settings, after: int) -> int:
    """Checks the next few jobs after the number `after`, and returns the number from which to go on.

    A run that is gone is only reported, since its owner may have meant to delete it.
    """
    at_rest = (JobRow.mirrored_version == JobRow.version, JobRow.state != State.RUNNING, ~JobRow.deleted)
    query = select(JobRow).where(JobRow.number > after, JobRow.mlflow_run_id.is_not(None), *at_rest)
    with database() as session:
        jobs = session.scalars(query.order_by(JobRow.number).limit(JOBS_AT_ONCE)).all()
    if not jobs:
        return 0
    experiments = list({job.mlflow_experiment_id for job in jobs})
    ids = ", ".join(f"'{job.mlflow_run_id}'" for job in jobs)
    try:
        found = {run.info.run_id for run in client.search_runs(experiments, f"attributes.run_id IN ({ids})")}
    except MlflowException:  # An outage says nothing about these runs.
        return 0
    for job in jobs:
        values: dict[str, Any] = {"mlflow_error": None if job.mlflow_run_id in found else RUN_IS_GONE}
        if job.mlflow_run_id in found and any(settings.job_folder(job.id).events.read(job.mirrored_offset)):
            values["mirrored_version"] = 0  # The mirror then sends the events that it has missed.
        if any(getattr(job, name) != value for name, value in values.items()):
            with database.begin() as session:
                session.execute(update(JobRow).where(JobRow.id == job.id, *at_rest).values(values))
    return jobs[-1].number if len(jobs) == JOBS_AT_ONCE else 0
