"""Dividing the stages that several runs need, so that each is computed once.

A claim is a file lock, which ends with its process. It only saves work: publishing is safe without it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from dpl_core.plan.keys import Stage
from dpl_core.store.heartbeats import Silence, beating, last_beat
from dpl_core.store.stages import Store

POLL_SECONDS = 1.0
SILENT_SECONDS = 30.0  # After this long without a heartbeat, a claim's holder is taken to hang.


def turns(store: Store, stages: Sequence[Stage], on_wait: Callable[[Stage], None]) -> Iterator[set[str]]:
    """Yields the keys to compute next, and holds their claims meanwhile, until the store has every stage."""
    silences: dict[str, Silence] = defaultdict(Silence)
    while missing := [stage for stage in stages if not store.has(stage)]:
        with ExitStack() as held:
            if claimed := _claim(store, missing, held, silences):
                with beating([heartbeat_file(store, key) for key in claimed]):
                    yield claimed
                continue
        on_wait(missing[0])
        time.sleep(POLL_SECONDS)


def heartbeat_file(store: Store, key: str) -> Path:
    return store.claims / f"{key}.heartbeat"


def _claim(store: Store, missing: Sequence[Stage], held: ExitStack, silences: dict[str, Silence]) -> set[str]:
    """Only stages whose inputs are in the store or claimed here, so that no run waits while it holds one."""
    claimed: set[str] = set()
    for stage in missing:
        lock = store.claims / stage.key
        if silences[stage.key].seconds(last_beat(heartbeat_file(store, stage.key))) > SILENT_SECONDS:
            lock.unlink(missing_ok=True)  # Whoever hangs keeps a lock on a file that nobody can find.
            del silences[stage.key]
        if all(each.key in claimed or store.has(each) for each in stage.inputs()):
            try:
                held.enter_context(FileLock(lock).acquire(timeout=0))
            except Timeout:
                continue
            claimed |= set() if store.has(stage) else {stage.key}
    return claimed
