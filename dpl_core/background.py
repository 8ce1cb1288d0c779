"""Doing something again and again, beside the main work."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """A failure is logged once for as long as it lasts, and ends nothing."""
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
