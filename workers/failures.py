"""Tells an interruption, which is worth another try, from a failure that would only happen again."""

import logging
from typing import Any

from ray.exceptions import OutOfMemoryError, RayError

from dpl_core.errors import OUT_OF_MEMORY, UNEXPECTED, InputError, InterruptionError, WorkError, explained

logger = logging.getLogger(__name__)

# How torch says that a worker's peer, loader process or GPU has died.
DEATH_SIGNS = ("gloo/transport", "DataLoader worker (pid", "ECC error")
NO_NODE = "no node had room for its workers within DPL_STALL_SECONDS (see `ray status`, and DPL_AUTOSCALE)"


def logged_failure(error: Exception) -> Exception:
    """Logs an error, with a traceback only if it is a bug, and returns it as one that can be shown."""
    from_ray = None if isinstance(error, InputError | WorkError) else _on_ray(error)
    failure = from_ray or explained(error)
    is_bug = failure is not error and UNEXPECTED in str(failure)
    logger.error("%s", failure, exc_info=error if is_bug else None)
    return failure


def _on_ray(error: Exception) -> Exception | None:
    if isinstance(error, OutOfMemoryError):
        return WorkError(OUT_OF_MEMORY)
    if isinstance(error, RayError | ConnectionError):
        return InterruptionError(f"Ray failed under the job ({type(error).__name__})")
    if type(error).__name__.startswith("Dist") or any(sign in str(error) for sign in DEATH_SIGNS):
        return InterruptionError(f"a training worker was cut off ({str(error).strip()[:300]})")
    return None


def real_cause(error: Any) -> Exception:
    """Picks, from all that went wrong in a Train run, the failure that caused the others."""
    if "Timeout" in type(getattr(error, "controller_failure", None)).__name__:
        return InterruptionError(NO_NODE)
    failures = getattr(error, "worker_failures", {}).values()
    for failure in failures:
        if isinstance(failure, InputError | WorkError) and not isinstance(failure, InterruptionError):
            return failure
    if any(isinstance(getattr(each, "health_check_failure", None), OutOfMemoryError) for each in failures):
        return WorkError(OUT_OF_MEMORY)
    if failures:
        told = (failure for failure in failures if isinstance(failure, InterruptionError))
        return next(told, InterruptionError("a training worker died, or stopped answering"))
    return InterruptionError(" ".join(str(error).split())[:1000])
