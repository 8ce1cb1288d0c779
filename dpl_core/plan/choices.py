"""Choices of settings, each with its reason, which give way to the job's own."""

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
        """Returns the value that will hold, so that later choices can build on it."""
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
