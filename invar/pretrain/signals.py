"""Requests to stop, held back until the step has ended and can be saved."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from invar._utils.processes import PARENT_AT_START, is_first_rank
from invar.errors import Stopped

_LAUNCHERS = ("ACCELERATE_DYNAMO_BACKEND", "TORCHELASTIC_RUN_ID")  # variables that they set


@contextmanager
def stop_requests() -> Iterator[Callable[[], Stopped | None]]:
    """Yield a function that tells whether Ctrl-C or SIGTERM has come, or the launcher has died."""
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received and not is_launched:
            raise KeyboardInterrupt  # a launcher repeats the first one, so that does not count
        if not received and is_first_rank():
            with suppress(OSError):  # print is not safe inside a handler
                os.write(2, b"\nSaving after this step.\n")
        received.append(number)

    def requested() -> Stopped | None:
        # Ranks outlive a killed launcher, and would keep the run from the next one.
        if is_launched and os.getppid() != PARENT_AT_START:
            return Stopped(signal.SIGTERM)
        return Stopped(received[0]) if received else None

    is_launched = any(name in os.environ for name in _LAUNCHERS)
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, on_signal) for number in numbers]
    try:
        yield requested
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
