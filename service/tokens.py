"""Secrets that the service makes for itself."""

import secrets
from pathlib import Path

from filelock import FileLock

from dpl_core.disk import exists
from dpl_core.store.files import replacing
from service.settings import Settings, make_private


def service_token(settings: Settings) -> str:
    """Returns the administrator's token, for the API and the service's own MLflow."""
    if settings.token:
        return settings.token.get_secret_value().strip()
    make_private(settings.home)
    return stored_token(settings.token_file)


def stored_token(path: Path) -> str:
    """Returns the token in a file. The first use makes the file, which only its owner can read."""
    with FileLock(path.with_name(f".{path.name}.lock")):  # Two controllers may start at once.
        if not (exists(path) and path.read_text().strip()):
            with replacing(path) as draft:
                draft.touch(mode=0o600)
                draft.write_text(secrets.token_hex(32))
    return path.read_text().strip()
