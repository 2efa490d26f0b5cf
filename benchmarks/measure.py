"""Running a command, and watching its time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    """A command's wall time, and its peak resident memory, summed with that of its children."""

    seconds: float
    peak_gb: float


def invar(*arguments: object, quiet: bool = False) -> Cost:
    return python("-m", "invar", *arguments, quiet=quiet)


def python(*arguments: object, quiet: bool = False, interval_s: float = 0.2) -> Cost:
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.DEVNULL if quiet else None
    started = time.perf_counter()
    peak = 0
    process = psutil.Popen(command, stdout=output, stderr=output)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(interval_s)
    if process.returncode:
        sys.exit(f"Failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, peak / 1e9)
