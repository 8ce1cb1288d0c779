"""Saves and restores all that a training needs to resume exactly where it stopped."""

import io
import logging
import time
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy as shallow_copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dpl_core.disk import matching
from dpl_core.store.files import replacing
from dpl_core.training.distributed import ProcessGroup

logger = logging.getLogger(__name__)

KEPT = 2  # The older checkpoint is used if the newest is damaged.


@dataclass(frozen=True)
class CheckpointInterval:
    """A checkpoint is due after this many seconds or this many steps, whichever comes first."""

    seconds: float
    steps: int


@dataclass
class Checkpoints:
    """One stage's checkpoints. Each is named by step and checksum, so none replaces a newer one."""

    folder: Path
    interval: CheckpointInterval
    saved_at: float = field(default_factory=time.monotonic)
    _writing: Future[None] | None = None
    _buffers: list[Tensor] = field(default_factory=list)  # Copying into used memory is several times quicker.

    def is_due(self, step: int) -> bool:
        """A timed checkpoint waits for the last to be written, so that a slow disk holds up no step."""
        is_idle = not self._writing or self._writing.done()
        return step % self.interval.steps == 0 or (
            is_idle and time.monotonic() - self.saved_at >= self.interval.seconds
        )

    def save(self, step: int, parts: Mapping[str, Any]) -> None:
        """Copies the state to memory, and writes it in the background."""
        self.wait()
        earlier, self._buffers = iter(self._buffers), []
        state = {name: self._copied(part.state_dict(), earlier) for name, part in parts.items()}
        writer = ThreadPoolExecutor(1)
        self._writing, self.saved_at = writer.submit(self._write, step, state), time.monotonic()
        writer.shutdown(wait=False)

    def wait(self) -> None:
        """Returns once the last checkpoint is on disk, or raises the error that kept it from there."""
        if writing := self._writing:
            self._writing = None
            writing.result()

    def _copied(self, state: Any, earlier: Iterator[Tensor]) -> Any:
        if isinstance(state, Tensor):
            buffer = next(earlier, None)
            if buffer is None or (buffer.shape, buffer.dtype) != (state.shape, state.dtype):
                buffer = torch.empty_like(state, device="cpu")
            self._buffers.append(buffer.copy_(state))
            return buffer
        if isinstance(state, dict):
            copy = shallow_copy(state)  # It keeps the versions that torch notes on a module's state.
            copy.update({key: self._copied(value, earlier) for key, value in state.items()})
            return copy
        return [self._copied(value, earlier) for value in state] if isinstance(state, list) else state

    def _write(self, step: int, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(state, buffer)
        path = self.folder / f"{step:09}-{_checksum(buffer.getbuffer())}.pt"
        # The folder is deleted when another run publishes this stage.
        with suppress(FileNotFoundError), replacing(path) as draft:
            draft.write_bytes(buffer.getbuffer())
        for earlier in self._newest_first()[KEPT:]:
            earlier.unlink(missing_ok=True)

    def restore(self, parts: Mapping[str, Any], group: ProcessGroup) -> None:
        saved = group.broadcast(self._newest_intact() if group.is_main else None)
        for name, state in (saved or {}).items():
            if state:  # A loss scaler has no state on hardware that does not need it.
                parts[name].load_state_dict(state)
        self.saved_at = time.monotonic()

    def _newest_first(self) -> list[Path]:
        return sorted(matching(self.folder, "[0-9]*.pt"), reverse=True)

    def _newest_intact(self) -> dict[str, Any] | None:
        for path in self._newest_first():
            with suppress(FileNotFoundError):
                content = path.read_bytes()
                if path.stem.endswith(_checksum(content)):
                    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
                logger.warning("The checkpoint %s is damaged, so training goes on from before it", path)
                path.unlink()
        return None


def _checksum(content: bytes | memoryview) -> str:
    """Detects damaged bytes, which `torch.load` would accept."""
    return f"{zlib.crc32(content):08x}"
