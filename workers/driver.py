"""The entry point of one attempt's Ray job: `python -m workers.driver ATTEMPT.json`."""

import logging
import sys
from functools import partial
from pathlib import Path

from dpl_core.errors import InputError, describe
from dpl_core.plan.documents import validate
from dpl_core.plan.spec import Job
from dpl_core.run import run_job
from dpl_core.store.stages import Store
from workers.attempt import OUTCOME, Attempt
from workers.logs import log_failure, log_to
from workers.train import hardware_on_ray, train_on_ray

logger = logging.getLogger("workers.driver")


def drive(attempt: Attempt) -> bool:
    folder = attempt.job_folder
    log_to(folder.log)
    logger.info("Attempt %s started", attempt.id)
    try:
        (_drive_sweep if attempt.kind == "sweep" else _drive_job)(attempt)
    except Exception as error:
        log_failure(error)
        kind = "input" if isinstance(error, InputError) else "work"
        folder.events.append(OUTCOME, attempt=attempt.id, error={"kind": kind, "message": describe(error)})
        return False
    folder.events.append(OUTCOME, attempt=attempt.id, error=None)
    return True


def _drive_job(attempt: Attempt) -> None:
    job, folder = validate(Job, attempt.document), attempt.job_folder
    hardware, execute = partial(hardware_on_ray, attempt), partial(train_on_ray, attempt=attempt)
    run_job(job, Store(attempt.store), folder, hardware, execute, folder.events.append, attempt.data_roots)


def _drive_sweep(attempt: Attempt) -> None:
    from workers.sweep import run_sweep  # Only a sweep pays for importing Tune.

    run_sweep(attempt)


if __name__ == "__main__":
    sys.exit(0 if drive(Attempt.model_validate_json(Path(sys.argv[1]).read_bytes())) else 1)
