"""Ending work that lives but gets nowhere, as in a deadlock or a read from a dead file server.

The driving process ends, and Ray ends its workers with it. The controller, or Tune, then tries again.
"""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager

from dpl_core.background import repeating
from dpl_core.store.heartbeats import BEAT_SECONDS, Silence
from workers.attempt import STALLED, Attempt

logger = logging.getLogger(__name__)

LAST_STEP = "last-step"  # The file that a Train run's workers touch as they go.


def ending_if_stalled(
    attempt: Attempt, sign: Callable[[], int | None] | None = None
) -> AbstractContextManager[None]:
    """`sign` changes with each step or, by default, each event. It is None during a wait for a node."""
    look, silence = sign or attempt.job_folder.events.size, Silence()

    def watch() -> None:
        if (latest := look()) is not None and silence.seconds(latest) > attempt.stall_seconds:
            logger.error("The job has made no step for %.0f s, so this try is ended", attempt.stall_seconds)
            os._exit(STALLED)

    return repeating(watch, BEAT_SECONDS)
