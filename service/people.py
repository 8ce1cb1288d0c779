"""The people who share a service, and their tokens, of which only hashes are kept.

They are in a file and not in SQL, since MLflow's guard is another process that must know them too.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from dpl_core.errors import InputError
from dpl_core.store.files import replacing

ADMIN = "admin"  # Whoever has the service's own token.

Entry = dict[str, str]  # The `sha256` of a person's token, and when it was `created_at`.


class TakenNameError(InputError):
    """Someone already has a token under this name."""


class UnknownNameError(InputError):
    """Nobody has a token under this name."""


@dataclass(frozen=True)
class People:
    """Each call reads the file again, so a revocation holds at once in every process."""

    home: Path

    def create(self, name: str) -> str:
        """Returns a new person's token, which cannot be shown again."""
        require_valid_name(name)
        token = secrets.token_hex(32)
        with self._changing() as entries:
            if taken := _spelling(name, entries):
                raise TakenNameError(f"'{taken}' has a token; to replace it, run `dpl token revoke {taken}`")
            entries[name.lower()] = {
                "sha256": _hash(token),
                "created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            }
        return token

    def revoke(self, name: str) -> None:
        require_valid_name(name)
        with self._changing() as entries:
            if not (known := _spelling(name, entries)):
                raise UnknownNameError(f"'{name}' has no token; `dpl token list` shows who has")
            del entries[known]

    def listed(self) -> list[dict[str, str]]:
        return [{"name": name, "created_at": each["created_at"]} for name, each in self._read().items()]

    def name_of(self, token: str) -> str | None:
        digest = _hash(token)
        return next((name for name, each in self._read().items() if each["sha256"] == digest), None)

    def hash_of(self, name: str) -> str | None:
        return self._read().get(name, {}).get("sha256")

    @property
    def _file(self) -> Path:
        return self.home / "people.json"

    def _read(self) -> dict[str, Entry]:
        try:
            return json.loads(self._file.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            raise InputError(
                "DPL_HOME/people.json is damaged; restore it, or delete it and create the tokens again"
            ) from None

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        with FileLock(self.home / ".people.lock"):
            entries = self._read()
            yield entries
            with replacing(self._file) as draft:
                draft.touch(mode=0o600)
                draft.write_text(json.dumps(entries, indent=2, sort_keys=True))


def require_valid_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InputError("name: use up to 64 letters, digits and _ . @ -, and start with a letter or digit")
    if name.casefold() == ADMIN:
        raise InputError(
            f"name: '{ADMIN}' is whoever has the service's own token; to replace that one, change DPL_TOKEN "
            "or delete DPL_HOME/token, and restart the service"
        )


def _spelling(name: str, entries: dict[str, Entry]) -> str | None:
    """Returns the name as it is stored, since letter case does not tell people apart."""
    return next((known for known in entries if known.casefold() == name.casefold()), None)


def _hash(token: str) -> str:
    """A token is 256 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()
