"""Dividing the stages that several runs need, so that each is computed once.

A claim is a file lock, which ends with its process. It only saves work: publishing is safe without it.
A run claims all that it can, so that one set of workers computes it, but keeps a heartbeat only for its
first stage and the one being computed. Another run that waits for any other stage soon takes that over.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dpl_core.background import IdleTimer
from dpl_core.store.heartbeats import beating, last_beat
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store

POLL_SECONDS = 1.0
SILENT_SECONDS = 30.0  # After this long without a heartbeat, a claim's holder hangs or is busy elsewhere.


def turns(
    store: Store, stages: Sequence[Stage], on_wait: Callable[[Stage], None], owner: str = ""
) -> Iterator[set[str]]:
    """Yields the keys to compute next, and holds their claims meanwhile, until the store has every stage.

    Any key but the first in the stages' order may be taken over, which `Owned` tells by the `owner`.
    """
    owner = owner or uuid.uuid4().hex
    silences: dict[str, IdleTimer] = defaultdict(IdleTimer)
    while missing := [stage for stage in stages if not store.has(stage)]:
        with ExitStack() as held:
            if claimed := _claim(store, missing, held, silences, owner):
                with beating([heartbeat_file(store, claimed[0])]):
                    yield set(claimed)
                continue
        on_wait(missing[0])
        time.sleep(POLL_SECONDS)


@dataclass(frozen=True)
class Owned(Container[str]):
    """The keys that a run is to go through: those `found` stored, and those `claimed` and not since lost."""

    store: Store
    owner: str
    claimed: Container[str]
    found: Container[str] = ()

    def __contains__(self, key: object) -> bool:
        with suppress(FileNotFoundError):
            if key in self.claimed:
                return heartbeat_file(self.store, str(key)).read_text() == self.owner
        return key in self.found


def heartbeat_file(store: Store, key: str) -> Path:
    """Its text is the claim's owner, and its time the last heartbeat."""
    return store.claims / f"{key}.heartbeat"


def _claim(
    store: Store, missing: Sequence[Stage], held: ExitStack, silences: dict[str, IdleTimer], owner: str
) -> list[str]:
    """Claims only stages whose inputs are stored or claimed here, so that no run waits while it holds one."""
    claimed: list[str] = []
    for stage in missing:
        lock, heartbeat = store.claims / stage.key, heartbeat_file(store, stage.key)
        lacking = {each.key for each in stage.inputs() if not store.has(each)}
        if not lacking.issubset(claimed):
            continue
        # No other run can have begun a stage whose input this one has yet to compute.
        if lacking or silences[stage.key].seconds(last_beat(heartbeat)) > SILENT_SECONDS:
            lock.unlink(missing_ok=True)  # The former holder keeps a lock on a file that nobody can find.
            silences.pop(stage.key, None)
        try:
            held.enter_context(FileLock(lock).acquire(timeout=0))
        except Timeout:
            continue
        if not store.has(stage):
            heartbeat.write_text(owner)
            claimed.append(stage.key)
    return claimed
