"""Reads several files at once."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS = min(8, os.cpu_count() or 1)


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """Maps `work` over the items in order, a few at a time, so that few decoded files are in memory."""
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(items), 4 * THREADS):
            yield from pool.map(work, items[start : start + 4 * THREADS])
