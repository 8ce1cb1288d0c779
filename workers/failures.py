"""Telling what died under a job, which is worth another try, from what would fail again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.exceptions import OutOfMemoryError, RayError
from ray.train import TrainingFailedError
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from dpl_core.errors import (
    OUT_OF_MEMORY,
    InputError,
    InterruptionError,
    WorkError,
    explained,
    raise_if_storage_failed,
)

PASSING = ("gloo/transport", "DataLoader worker (pid", "ECC error")
NO_NODE = "no node had room for its workers within DPL_STALL_SECONDS (see `ray status`, and DPL_AUTOSCALE)"


@contextmanager
def as_interruption() -> Iterator[None]:
    """Turns the errors of Ray, and of the storage, into ours."""
    try:
        yield
    except TrainingFailedError as error:
        raise _real_cause(error) from None
    except OutOfMemoryError:
        raise WorkError(OUT_OF_MEMORY) from None
    except (RayError, ConnectionError) as error:
        raise InterruptionError(f"Ray failed under the job ({type(error).__name__})") from None
    except (InputError, OSError) as error:
        raise_if_storage_failed(error)
        raise


def worker_failure(error: Exception) -> WorkError:
    """A worker can fail through no fault of the job's: its peer, its loader or its GPU has died."""
    if type(error).__name__.startswith("Dist") or any(sign in str(error) for sign in PASSING):
        return InterruptionError(f"a training worker was cut off ({str(error).strip()[:300]})")
    return WorkError(str(explained(error)))


def _real_cause(error: Any) -> Exception:
    if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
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
