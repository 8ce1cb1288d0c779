"""The entry point of one attempt's Ray job: `python -m workers.driver ATTEMPT.json`.

It renews the attempt's lease, calls the attempt's entry point (for a job, `workers.job.drive_job`) and
records the outcome. Heavy imports wait until the lease is being renewed.
"""

import logging
import os
import pkgutil
import socket
import sys
from pathlib import Path

from dpl_core.errors import FULL_DISK, InputError, InterruptionError, StoppedError, shortage
from dpl_core.store.leases import require_lease
from workers.attempt import DISK_FULL, HOME_UNSEEN, OUTCOME, Attempt
from workers.logs import log_to
from workers.stalls import ending_if_stalled

logger = logging.getLogger("workers.driver")


def main(file: Path) -> int:
    try:
        attempt = Attempt.model_validate_json(file.read_bytes())
        log_to(attempt.job_folder.log)
    except (FileNotFoundError, PermissionError) as error:
        print(f"node {socket.gethostname()} cannot use {error.filename}: {error.strerror}", flush=True)
        return HOME_UNSEEN
    try:
        with (
            attempt.own.lease.renewing(),
            ending_if_stalled(attempt.job_folder.events, attempt.stall_seconds),
        ):
            require_lease(attempt.own.lease)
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
    """Returns the job's `error`, or None on success."""
    from workers.failures import logged_failure

    logger.info("Attempt %s started on %s", attempt.id, socket.gethostname())
    try:
        pkgutil.resolve_name(attempt.entry_point)(attempt)
    except StoppedError:
        raise
    except Exception as error:
        failure = logged_failure(error)
        kinds = {InputError: "input", InterruptionError: "interruption"}
        return {"kind": kinds.get(type(failure), "work"), "message": str(failure)}
    return None


if __name__ == "__main__":
    # At once, without waiting for other threads' Train runs: Ray ends those with their driver.
    os._exit(main(Path(sys.argv[1])))
