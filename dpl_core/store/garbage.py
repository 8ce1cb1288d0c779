"""Finds and removes what no kept job needs from the store."""

import shutil
import uuid
from collections.abc import Collection
from pathlib import Path

from dpl_core.disk import is_dir, matching
from dpl_core.store.pins import pins_locked, read_pins
from dpl_core.store.stages import Store

Garbage = dict[str, list[Path]]  # By the folder of the store that it lies in.


def find_garbage(store: Store, *, finished_too: bool) -> Garbage:
    """Lists what no kept job pins. A job pins all its stages, so a kept stage never loses an input."""
    pins = dict(read_pins(store))
    kept = {
        file: pin for file, pin in pins.items() if pin.is_kept(store) and not (finished_too and pin.finished)
    }
    pinned = {key for pin in kept.values() for key in pin.keys}
    unfinished = {key for pin in kept.values() if not pin.finished for key in pin.keys}

    def others(part: str, keys: Collection[str]) -> list[Path]:
        return sorted(path for path in matching(store.root, f"{part}/*") if path.stem not in keys)

    return {
        "stages": others("stages", pinned),
        "checkpoints": others("checkpoints", unfinished),
        "features": others("features", ()),  # Only a cache: a running job computes again what it misses.
        "claims": others("claims", {*unfinished, ".lock"}),
        "holds": [file for file in pins if file not in kept],
    }


def remove_garbage(store: Store, shown: Garbage, *, finished_too: bool) -> Garbage:
    """Removes, and returns, what was `shown` and is garbage still.

    Each stage goes whole, by a rename in its own folder, which works on a full disk.
    """
    store.remove_dead_drafts()
    with pins_locked(store):
        found = find_garbage(store, finished_too=finished_too)
        removed = {part: sorted(set(paths) & set(shown[part])) for part, paths in found.items()}
        hidden = [
            path.rename(path.with_name(f".{uuid.uuid4().hex}"))
            for paths in removed.values()
            for path in paths
        ]
    for path in hidden:
        shutil.rmtree(path, ignore_errors=True) if is_dir(path) else path.unlink(missing_ok=True)
    return removed
