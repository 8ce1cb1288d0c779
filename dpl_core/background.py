"""Repeats an action beside the main work, and times how long something has not changed."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `action` in a thread every so many seconds. A failure is logged once, and stops nothing."""
    stopping = threading.Event()

    def repeat() -> None:
        failure = None
        while not stopping.wait(seconds):
            try:
                action()
                failure = None
            except Exception as error:
                if type(error) is not failure:
                    logger.exception("A background task failed, and will try again")
                failure = type(error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(timeout=5)


@dataclass
class IdleTimer:
    """Measures how long a value has stayed the same, by this process's own clock."""

    value: Hashable = None
    since: float = field(default_factory=time.monotonic)

    def seconds(self, value: Hashable) -> float:
        if value != self.value:
            self.value, self.since = value, time.monotonic()
        return time.monotonic() - self.since
