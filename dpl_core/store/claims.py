"""Dividing the stages that several runs need, so that each is computed once.

A claim is a file lock, which ends with its process. It only saves work: publishing is safe without it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from dpl_core.plan.keys import Stage
from dpl_core.store.stages import Store

POLL_SECONDS = 1.0


def turns(store: Store, stages: Sequence[Stage], on_wait: Callable[[Stage], None]) -> Iterator[set[str]]:
    """Yields the keys to compute next, and holds their claims meanwhile, until the store has every stage."""
    awaited = None
    while missing := [stage for stage in stages if not store.has(stage)]:
        with ExitStack() as held:
            if claimed := _claim(store, missing, held):
                yield claimed
                continue
        if awaited is not missing[0]:
            on_wait(awaited := missing[0])
        time.sleep(POLL_SECONDS)


def _claim(store: Store, missing: Sequence[Stage], held: ExitStack) -> set[str]:
    """Only stages whose inputs are in the store or claimed here, so that no run waits while it holds one."""
    claimed: set[str] = set()
    for stage in missing:
        if all(each.key in claimed or store.has(each) for each in stage.inputs()):
            with suppress(Timeout):
                held.enter_context(FileLock(store.root / "claims" / stage.key).acquire(timeout=0))
                claimed |= set() if store.has(stage) else {stage.key}
    return claimed
