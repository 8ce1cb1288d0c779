"""The job's log file, which the driver and the main worker write."""

import logging
from pathlib import Path


def log_to(path: Path) -> None:
    """Sends this process's log to a job's file from now on, in place of any earlier one."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name in ("dpl_core", "workers"):
        logger = logging.getLogger(name)
        for earlier in logger.handlers:
            earlier.close()
        logger.handlers = [handler]
        logger.setLevel(logging.INFO)
