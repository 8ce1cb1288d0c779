"""When to stop trying again. Work that keeps getting further is never given up."""

from dataclasses import dataclass

from dpl_core.errors import STORAGE_FAILED
from dpl_core.store.events import EventLog

MAX_SETBACKS = 5


@dataclass(frozen=True)
class Setbacks:
    count: int = 0  # Interruptions since the work last got further than ever.
    furthest: float = 0.0

    def after(self, events: EventLog, since: int) -> "Setbacks":
        """With one more interruption, of the try whose events begin at `since`."""
        fraction = (events.latest("progress", since) or {}).get("fraction", 0.0)
        return Setbacks(1 if fraction > self.furthest else self.count + 1, max(fraction, self.furthest))

    def verdict(self, cause: str) -> str | None:
        if self.count < MAX_SETBACKS:
            return None
        if cause.startswith(STORAGE_FAILED):
            return f"{cause}, {self.count} times in a row. Once that is mended, resume the job."
        return (
            f"it was interrupted {self.count} times without getting further, most often a sign of too little "
            f"memory. Lower training.batch or size, or resume it to try again. The last time, {cause}"
        )
