"""This process's share of the machine, and its place among the ranks."""

import os
import threading

PARENT_AT_START = os.getppid()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_first_rank() -> bool:
    """On this machine. It alone prints what every rank would otherwise repeat."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def die_with_parent() -> None:
    """For a spawned worker, which would otherwise outlive a parent that was killed."""
    import multiprocessing  # here, since `invar --help` imports this file

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
