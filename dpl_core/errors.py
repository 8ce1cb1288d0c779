"""Errors that are shown to users as they are, without a traceback."""

import errno
import os
import re
from collections.abc import Iterator

FULL_DISK = "the disk is full. Free some room, for example with `dpl gc`, and resume the job."
OUT_OF_MEMORY = (
    "out of memory. Lower training.batch, training.crop or size (translator.batch or translator.crop for a "
    "translator), or share the batch among more resources.workers, and submit the job again."
)
READ_ONLY = (
    "a folder that the job writes to, under DPL_HOME or --out, is read-only. Mend that, and resume the job."
)
STORAGE_FAILED = "a disk or file server failed"
UNEXPECTED = (
    "This was not foreseen: report it with the traceback in the log. Once it is mended, resume the job."
)
# Recognised by their text, since torch, safetensors and Ray each wrap these in errors of their own.
_SIGNS = {
    FULL_DISK: (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)),
    READ_ONLY: (os.strerror(errno.EROFS),),
    OUT_OF_MEMORY: (
        "MemoryError",
        "can't allocate memory",
        "backend out of memory",
        "Insufficient memory",
        "CUDA error: out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_ALLOC_FAILED",
        "DEVICE_ALLOCATION_FAILED",
    ),
}
# safetensors gives the system's errors no number.
_STORAGE_WORDS = re.compile(
    "|".join(map(os.strerror, (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)))
)
# The errors of a path that is missing or forbidden, which are the user's to mend.
PATH_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
# System errors that waiting will not mend. A seek to a damaged file's offset gives EINVAL or EOVERFLOW.
_FILE_FAULTS = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.ELOOP}
_FILE_FAULTS |= {errno.ENAMETOOLONG, errno.EACCES, errno.EPERM, errno.EINVAL, errno.EOVERFLOW, errno.EFBIG}
_FILE_FAULTS |= {errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENXIO}


class InputError(Exception):
    """The job or its files are at fault. Each problem names the field or file, and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class WorkError(Exception):
    """Valid work could not be finished. The message gives the cause and the remedy."""


class InterruptionError(WorkError):
    """A process or node died under the work, which may well succeed when it is tried again."""


class BucketError(WorkError):
    """A bucket cannot be used until the operator mends its credentials or cache. No file is at fault."""


class StoppedError(WorkError):
    """The job has been paused, cancelled or given to another attempt."""


def is_transient(error: BaseException) -> bool:
    """Whether this is a system error that is no fault of the file, such as a file server's timeout."""
    return isinstance(error, OSError) and error.errno in errno.errorcode.keys() - _FILE_FAULTS


def explained(error: BaseException) -> InputError | WorkError:
    """Turns any error into one that can be shown. Call it only where an error leaves the program."""
    if isinstance(error, InputError | WorkError):
        return error
    if message := shortage(error):
        return WorkError(message)
    for each in error_chain(error):
        if is_transient(each) or _STORAGE_WORDS.search(str(each)):
            return InterruptionError(f"{STORAGE_FAILED} ({each})")
    if isinstance(error, PermissionError) and error.filename:
        return WorkError(
            f"{error.filename}: {error.strerror}. Give the service's user access, and resume the job."
        )
    return WorkError(f"{type(error).__name__}: {error}. {UNEXPECTED}")


def shortage(error: BaseException) -> str | None:
    """Returns `FULL_DISK`, `READ_ONLY` or `OUT_OF_MEMORY`, if that lies behind an error."""
    text = " ".join(f"{type(each).__name__} {each}" for each in error_chain(error))
    return next((message for message, signs in _SIGNS.items() if any(sign in text for sign in signs)), None)


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and each one that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
