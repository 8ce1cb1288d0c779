"""Records the settings that `auto` chooses, with their reasons. A setting that the job gives always wins."""

from dataclasses import dataclass, field
from typing import Any

from dpl_core.spec.documents import look_up

Choices = list[dict[str, Any]]  # Each has `setting`, `value` and `reason`.


@dataclass
class Chooser:
    """Makes `auto`'s choices. `given` holds the settings that the job itself sets."""

    given: dict[str, Any]
    choices: Choices = field(default_factory=list)

    def __call__(self, setting: str, value: Any, reason: str) -> Any:
        """Returns the job's own value if it has one, and otherwise records and returns `value`."""
        if (own := look_up(self.given, setting, ...)) is not ...:
            return own
        self.choices.append({"setting": setting, "value": value, "reason": reason})
        return value

    def each(self, settings: dict[str, Any], reason: str) -> None:
        for setting, value in settings.items():
            self(setting, value, reason)
