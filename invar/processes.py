"""This process's share of the machine, and its place among the ranks."""

import os

PARENT_AT_START = os.getppid()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_first_rank() -> bool:
    """On this machine. It alone prints what every rank would otherwise repeat."""
    return os.environ.get("LOCAL_RANK", "0") == "0"
