"""Ends work that lives but gets nowhere, as in a deadlock or a read from a dead file server.

The driving process ends, and Ray ends its workers with it. The controller, or Tune, then tries again.
"""

import logging
import os
from contextlib import AbstractContextManager

from dpl_core.background import IdleTimer, repeating
from dpl_core.store.events import EventLog
from workers.attempt import STALLED

logger = logging.getLogger(__name__)

WATCH_SECONDS = 2.0
START_SECONDS = 300  # The extra time for a process to start, which takes 15 s on an idle machine.


def ending_if_stalled(events: EventLog, stall_seconds: float) -> AbstractContextManager[None]:
    """Ends this process when a job's event log has not grown for `stall_seconds`."""
    idle, start = IdleTimer(), events.size()

    def watch() -> None:
        if (seconds := idle.seconds(events.size())) > stall_seconds:
            progress = events.latest("progress", start)
            limit = stall_seconds + (START_SECONDS if not progress or progress.get("waiting") else 0)
            if seconds > limit:
                logger.error("The job has made no step for %.0f s, so this try is ended", limit)
                os._exit(STALLED)

    return repeating(watch, WATCH_SECONDS)
