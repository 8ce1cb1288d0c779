"""Runs work in threads beside the main work, and times how long something has not changed."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


THREADS = min(8, os.cpu_count() or 1)


def pipelined[Item, Outcome](
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int = THREADS
) -> Iterator[Outcome]:
    """Maps `work` over the items in order, a few items ahead. The caller's thread produces the items.

    So reading can run ahead of a network, and writing behind it.
    """
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Outcome]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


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
