"""This process's place among the ranks, and changes to the whole process.

Each change is undone after its block, as far as glibc allows: its automatic tuning stays off.
"""

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

PARENT_AT_START = os.getppid()
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MAX_MMAP_THRESHOLD = 32 * 2**20

SignalHandler = Callable[[int, FrameType | None], object] | int | None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_first_rank() -> bool:
    """Whether this is its machine's first rank, which alone prints what all would repeat."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def die_with_parent() -> None:
    """End this spawned worker when its parent ends, even if the parent is killed."""
    # `invar --help` imports this file, and should not pay for multiprocessing.
    import multiprocessing

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set these environment variables within the block. None unsets one."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def signal_handler(number: signal.Signals, handler: SignalHandler) -> Iterator[None]:
    """Handle this signal with `handler` within the block."""
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process. Otherwise page faults cost a tenth of a CPU step.

    glibc's thresholds cannot be read. They are left where its own tuning takes them in a process
    that frees large arrays, and the memory that was kept goes back to the system.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * MAX_MMAP_THRESHOLD)
        libc.malloc_trim(0)
