"""Tunes glibc's allocator, so that each step reuses the memory that the last one freed."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """By default glibc hands a step's tensors back to the kernel, and the next faults them in again.

    That is worst outside the main thread, where Ray Train's workers run. Tensors over 32 MiB still go back.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, mebibytes in {M_MMAP_THRESHOLD: 32, M_TOP_PAD: 64, M_TRIM_THRESHOLD: 1024}.items():
            ctypes.CDLL(None).mallopt(option, mebibytes * 2**20)
