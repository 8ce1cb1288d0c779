"""Ending work that lives but gets nowhere, as in a deadlock or a read from a dead file server.

The driving process ends, and Ray ends its workers with it. The controller, or Tune, then tries again.
"""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from dpl_core.background import IdleTimer, repeating
from dpl_core.store.heartbeats import BEAT_SECONDS
from workers.attempt import STALLED, Attempt

logger = logging.getLogger(__name__)

LAST_STEP = "last-step"  # The file that a Train run's workers touch as they go.
START_SECONDS = 300  # For workers to start on their nodes, which takes 15 s on an idle machine.


def ending_if_stalled(
    attempt: Attempt, sign: Callable[[], int | None] | None = None, patience: int = 1
) -> AbstractContextManager[None]:
    """Ends the process when `sign` stays the same for `patience` times the attempt's `stall_seconds`.

    `sign` changes with each step or, by default, each event. It is None until the workers have started, which
    gets more time, since Ray Train may first wait `stall_seconds` for their nodes.
    """
    look, silence = sign or attempt.job_folder.events.size, IdleTimer()

    def watch() -> None:
        latest = look()
        limit = patience * attempt.stall_seconds + (START_SECONDS if latest is None else 0)
        if silence.seconds(latest) > limit:
            logger.error("The job has made no step for %.0f s, so this try is ended", limit)
            os._exit(STALLED)

    return repeating(watch, BEAT_SECONDS)
