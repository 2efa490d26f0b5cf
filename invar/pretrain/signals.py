"""Requests to stop, held back until the step has ended and can be saved."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from invar._utils.processes import PARENT_AT_START, is_first_rank, signal_handler
from invar.errors import Stopped

ACCELERATE = "ACCELERATE_DYNAMO_BACKEND"
TORCHRUN = "TORCHELASTIC_RUN_ID"
LAUNCHER_VARIABLES = (ACCELERATE, TORCHRUN)


def launcher_notes() -> list[str]:
    """A warning under accelerate's launcher for one process, whose wait cannot be changed."""
    if ACCELERATE not in os.environ or TORCHRUN in os.environ:
        return []
    return [
        "This launcher kills the run 5 s after Ctrl-C or SIGTERM, which may be too soon to save. "
        "Give accelerate --config_file launch/gpu.yaml, or run `invar pretrain`."
    ]


@contextmanager
def stop_requests() -> Iterator[Callable[[], Stopped | None]]:
    """Yield a function that tells whether Ctrl-C or SIGTERM has come, or the launcher has died."""
    received: list[int] = []
    is_launched = any(name in os.environ for name in LAUNCHER_VARIABLES)

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received and not is_launched:
            raise KeyboardInterrupt  # A second Ctrl-C stops at once. A launcher repeats the first.
        if not received and is_first_rank():
            with suppress(OSError):  # `print` is not safe inside a handler.
                os.write(2, b"\nSaving after this step.\n")
        received.append(number)

    def requested() -> Stopped | None:
        # Ranks outlive a killed launcher, and would keep the run from the next one.
        if is_launched and os.getppid() != PARENT_AT_START:
            return Stopped(signal.SIGTERM)
        return Stopped(received[0]) if received else None

    with signal_handler(signal.SIGINT, on_signal), signal_handler(signal.SIGTERM, on_signal):
        yield requested
