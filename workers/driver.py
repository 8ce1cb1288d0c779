"""The entry point of one attempt's Ray job: `python -m workers.driver ATTEMPT.json`.

It imports little until its heartbeat has begun.
"""

import logging
import os
import socket
import sys
from functools import partial
from pathlib import Path

from dpl_core.errors import FULL_DISK, InputError, InterruptionError, StoppedError, describe, shortage
from dpl_core.store.heartbeats import beating
from workers.attempt import DISK_FULL, HOME_UNSEEN, OUTCOME, Attempt
from workers.logs import log_failure, log_to

logger = logging.getLogger("workers.driver")


def main(lease: Path) -> int:
    try:
        attempt = Attempt.model_validate_json(lease.read_bytes())
        log_to(attempt.job_folder.log)
    except (FileNotFoundError, PermissionError) as error:
        print(f"node {socket.gethostname()} cannot use {error.filename}: {error.strerror}", flush=True)
        return HOME_UNSEEN
    try:
        with beating([attempt.own.heartbeat]):
            error_document = _drive(attempt)
            attempt.job_folder.events.append(OUTCOME, attempt=attempt.id, error=error_document)
    except StoppedError:
        logger.info("Attempt %s stopped", attempt.id)
        return 0
    except OSError as error:
        if shortage(error) == FULL_DISK:
            return DISK_FULL
        raise
    return 1 if error_document else 0


def _drive(attempt: Attempt) -> dict[str, str] | None:
    from workers.failures import as_interruption

    logger.info("Attempt %s started on %s", attempt.id, socket.gethostname())
    try:
        with as_interruption():
            (_drive_sweep if attempt.kind == "sweep" else _drive_job)(attempt)
    except StoppedError:
        raise
    except Exception as error:
        log_failure(error)
        kinds = {InputError: "input", InterruptionError: "interruption"}
        return {"kind": kinds.get(type(error), "work"), "message": describe(error)}
    return None


def _drive_job(attempt: Attempt) -> None:
    from dpl_core.data.check import check_job
    from dpl_core.plan.documents import validate
    from dpl_core.plan.spec import Job
    from dpl_core.run import check_progress, conclude_job, plan_job
    from dpl_core.store.stages import Store
    from workers.inputs import require_paths_here, require_same_data
    from workers.nodes import hardware_on_ray
    from workers.paths import train_on_ray

    job, store, folder = validate(Job, attempt.document), Store(attempt.store), attempt.job_folder
    emit = folder.events.append
    require_paths_here(job, attempt)
    data = check_job(job, attempt.data_roots, check_progress(emit)).data()
    require_same_data(folder.events, [data])
    plan = plan_job(job, data, store, folder, partial(hardware_on_ray, attempt), emit)
    train_on_ray(plan, attempt)
    conclude_job(plan, store, folder, emit)


def _drive_sweep(attempt: Attempt) -> None:
    from workers.sweep import run_sweep

    run_sweep(attempt)


if __name__ == "__main__":
    # At once, without waiting for other threads' Train runs: Ray ends those with their driver.
    os._exit(main(Path(sys.argv[1])))
