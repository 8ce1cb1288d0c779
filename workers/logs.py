"""The job's log file, which the driver and the leading worker write."""

import logging
from pathlib import Path

from dpl_core.errors import InputError, WorkError, explained


def log_to(path: Path) -> None:
    """From now on, and in place of any earlier file."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name in ("dpl_core", "workers"):
        logger = logging.getLogger(name)
        for earlier in logger.handlers:
            earlier.close()
        logger.handlers = [handler]
        logger.setLevel(logging.INFO)


def log_failure(error: Exception) -> None:
    """Only a bug gets a traceback."""
    logging.getLogger(__name__).error(
        "%s", str(explained(error)), exc_info=not isinstance(error, InputError | WorkError)
    )
