"""Telling what died under a job, which is worth another try, from what would fail again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.exceptions import OutOfMemoryError, RayError
from ray.train import TrainingFailedError

from dpl_core.errors import OUT_OF_MEMORY, InputError, InterruptionError, WorkError, describe


@contextmanager
def as_interruption() -> Iterator[None]:
    """Turns Ray's errors into ours."""
    try:
        yield
    except TrainingFailedError as error:
        raise _real_cause(error) from None
    except OutOfMemoryError:
        raise WorkError(OUT_OF_MEMORY) from None
    except (RayError, ConnectionError) as error:
        raise InterruptionError(f"Ray failed under the job ({type(error).__name__})") from None


def worker_failure(error: Exception) -> WorkError:
    """A worker that loses its peer fails too, through no fault of the job's."""
    lost_peer = type(error).__name__.startswith("Dist") or "gloo/transport" in str(error)
    return InterruptionError("a training worker lost its peers") if lost_peer else WorkError(describe(error))


def _real_cause(error: Any) -> Exception:
    failures = getattr(error, "worker_failures", {}).values()
    for failure in failures:
        if isinstance(failure, InputError | WorkError) and not isinstance(failure, InterruptionError):
            return failure
    if any(isinstance(getattr(each, "health_check_failure", None), OutOfMemoryError) for each in failures):
        return WorkError(OUT_OF_MEMORY)
    if failures:
        return InterruptionError("a training worker died, or stopped answering")
    return InterruptionError(" ".join(str(error).split())[:1000])
