"""Records the settings that `auto` chooses, with their reasons. A setting that the job gives always wins."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Choice(NamedTuple):
    setting: str
    value: Any
    reason: str


@dataclass
class Chooser:
    given: dict[str, Any]
    choices: list[Choice] = field(default_factory=list)

    def __call__(self, setting: str, value: Any, reason: str) -> Any:
        """Returns the job's own value if it has one, and otherwise records and returns `value`."""
        if (own := self.own(setting, ...)) is not ...:
            return own
        self.choices.append(Choice(setting, value, reason))
        return value

    def each(self, settings: dict[str, Any], reason: str) -> None:
        for setting, value in settings.items():
            self(setting, value, reason)

    def own(self, setting: str, default: Any = None) -> Any:
        section, _, key = setting.rpartition(".")
        return (self.given.get(section, {}) if section else self.given).get(key, default)
