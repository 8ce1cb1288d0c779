"""When to try a job or a trial again, and when to stop. Work that keeps getting further is never given up."""

from dataclasses import dataclass

from dpl_core.store.events import EventLog

MAX_TRIES = 5
# Words in the causes that can hide the kernel's killing of a process that used too much memory.
_DEATHS = ("died", "was killed", "was cut off", "was restarted", "heartbeat stopped", "Ray failed")


@dataclass(frozen=True)
class RetryBudget:
    """The one retry rule: five tries in a row that get no further, with a growing delay between them."""

    count: int = 0  # Interruptions since the work last got further than ever.
    furthest: float = 0.0

    def after(self, events: EventLog, since: int) -> "RetryBudget":
        """Counts one more interruption, of the try whose events begin at `since`."""
        try:
            fraction = (events.latest("progress", since) or {}).get("fraction", 0.0)
        except OSError:  # The storage may be what failed.
            fraction = 0.0
        return RetryBudget(1 if fraction > self.furthest else self.count + 1, max(fraction, self.furthest))

    def delay_seconds(self, heartbeat_seconds: float) -> float:
        """The pause before the next try. By default the four retries wait 0, 30, 90 and 270 seconds."""
        return heartbeat_seconds / 2 * 3 ** (self.count - 2) if self.count > 1 else 0

    def next_try(self, heartbeat_seconds: float) -> str:
        """Describes the next try, in words that follow 'waiting for'."""
        seconds = self.delay_seconds(heartbeat_seconds)
        return f"try {self.count + 1} of {MAX_TRIES}, which starts {seconds:.0f} s after the last ended"

    def final_error(self, cause: str) -> str | None:
        """The error to fail with, once the tries are used up."""
        if self.count < MAX_TRIES:
            return None
        if not any(words in cause for words in _DEATHS):
            return f"{cause}, {self.count} times in a row. Once that is mended, resume the job."
        return (
            f"it was interrupted {self.count} times without getting further, most often a sign of too little "
            f"memory. Lower training.batch or size, or resume it to try again. The last time, {cause}"
        )
