"""Progress with time left: a bar on a terminal, and an occasional line in a log file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Protocol

from rich import progress as rich
from rich.console import Console

LOG_INTERVAL_S = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Advance(Protocol):
    """Reports that `count` more items are finished, with a note to show beside the bar."""

    def __call__(self, count: int = 1, note: str = "") -> None: ...


@contextmanager
def track(label: str, total: int, done: int = 0, show: bool = True) -> Iterator[Advance]:
    """Yield a function to call as each of `total` items is finished."""
    bar = rich.Progress(
        rich.TextColumn("{task.description:<10}", markup=False),
        rich.BarColumn(bar_width=24),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        rich.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=120,
    )
    bar.add_task(label, total=total, completed=done, note="")
    (task,) = bar.tasks
    last_logged = time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal last_logged
        bar.update(task.id, advance=count, note=note or task.fields["note"])
        due = (count and task.finished) or time.monotonic() - last_logged > LOG_INTERVAL_S
        if show and due and not console.is_terminal:
            last_logged = time.monotonic()
            eta = "" if task.finished else f", {timedelta(seconds=task.time_remaining or 0)} left"
            console.print(f"{label} {task.completed:.0f}/{total}{eta} {task.fields['note']}")

    with bar if show and console.is_terminal else nullcontext():
        yield advance
