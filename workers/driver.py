"""The entry point of one attempt's Ray job: `python -m workers.driver ATTEMPT.json`.

It imports little until its heartbeat has begun.
"""

import logging
import os
import pkgutil
import socket
import sys
from pathlib import Path

from dpl_core.errors import FULL_DISK, InputError, InterruptionError, StoppedError, explained, shortage
from dpl_core.store.heartbeats import beating
from workers.attempt import DISK_FULL, HOME_UNSEEN, OUTCOME, Attempt
from workers.logs import log_failure, log_to
from workers.stalls import ending_if_stalled

logger = logging.getLogger("workers.driver")


def main(lease: Path) -> int:
    try:
        attempt = Attempt.model_validate_json(lease.read_bytes())
        log_to(attempt.job_folder.log)
    except (FileNotFoundError, PermissionError) as error:
        print(f"node {socket.gethostname()} cannot use {error.filename}: {error.strerror}", flush=True)
        return HOME_UNSEEN
    try:
        # More patient than the watches within, so that it ends only the waits that none of those covers.
        with beating([attempt.own.heartbeat]), ending_if_stalled(attempt, patience=3):
            error_document = _drive(attempt)
            attempt.job_folder.events.append(OUTCOME, attempt=attempt.id, error=error_document)
        attempt.own.heartbeat.unlink(missing_ok=True)  # So that the controller looks at once.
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
            pkgutil.resolve_name(attempt.entry_point)(attempt)
    except StoppedError:
        raise
    except Exception as error:
        log_failure(error)
        kinds = {InputError: "input", InterruptionError: "interruption"}
        return {"kind": kinds.get(type(error), "work"), "message": str(explained(error))}
    return None


if __name__ == "__main__":
    # At once, without waiting for other threads' Train runs: Ray ends those with their driver.
    os._exit(main(Path(sys.argv[1])))
