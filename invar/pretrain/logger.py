"""Logging to metrics.jsonl, TensorBoard events, and any other tracker that accelerate knows."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from torch.utils.tensorboard import SummaryWriter

from invar._utils import compat
from invar._utils.files import write_text
from invar._utils.progress import console
from invar.config import dump
from invar.errors import InvarError, first_line, suggest
from invar.pretrain.run import RUN, Run

METRICS = "metrics.jsonl"


@dataclass(frozen=True)
class LogRecord:
    """One line of metrics.jsonl."""

    step: int
    engine: str
    ranks: int
    metrics: dict[str, float]
    """The names depend on the loss terms, and on whether this step was validated."""

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "LogRecord":
        metrics = dict(row)
        return cls(metrics.pop("step"), metrics.pop("engine"), metrics.pop("ranks"), metrics)

    def row(self) -> dict[str, Any]:
        return {"step": self.step, **self.metrics, "engine": self.engine, "ranks": self.ranks}


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """The lines of a run's metrics.jsonl, each as one flat dict."""
    rows = []
    with suppress(FileNotFoundError):
        for line in (run / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # A kill may have cut the last line short.
                rows.append(json.loads(line))
    return rows


def check_trackers(names: tuple[str, ...]) -> None:
    """Refuse a tracker that is not installed, which accelerate would skip silently."""
    is_installed = compat.tracker_names()
    for name in names:
        if name not in is_installed:
            raise InvarError(f"There is no tracker '{name}'. {suggest(name, is_installed)}")
        if not is_installed[name]:
            raise InvarError(f"The tracker '{name}' is not installed. Run: pip install {name}")


class MetricsLogger:
    """The writer of a run's log records."""

    def __init__(self, run: Run, step: int, accelerator: Accelerator) -> None:
        """Go on from `step`. Later lines came from steps that are about to be repeated."""
        self.path = run.folder / METRICS
        self.accelerator = accelerator
        kept = [row for row in read_metrics(run.folder) if row["step"] <= step]
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))
        self._start_trackers(run)
        self.events = SummaryWriter(str(run.folder / "tensorboard"), purge_step=step + 1)

    def _start_trackers(self, run: Run) -> None:
        names = set(run.config.trackers) - {"tensorboard"}
        folder = run.folder.resolve()
        compat.attach_trackers(self.accelerator, sorted(names), folder)
        started = (folder / RUN).stat().st_mtime_ns
        run_id = hashlib.sha256(f"{folder!r} {started}".encode()).hexdigest()[:16]
        options = {
            "wandb": {
                "id": run_id,
                "name": folder.name,
                "resume": "allow",
                "dir": str(folder),
                # Its metadata holds the command line, and so any URL's signature.
                "settings": {"x_disable_meta": True},
            },
            "mlflow": {"run_name": folder.name},
        }
        try:
            self.accelerator.init_trackers("invar", _flatten(dump(run.config)), options)
        except Exception as error:  # Each tracker has errors of its own.
            raise InvarError(
                f"A tracker did not start ({first_line(error)}). Log in to it, or leave "
                "--trackers out."
            ) from None

    def write(self, record: LogRecord) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(record.row()) + "\n")
        numbers = record.metrics | {"ranks": record.ranks}
        for name, value in numbers.items():
            self.events.add_scalar(name, value, record.step)
        self.events.flush()
        try:
            self.accelerator.log(numbers, step=record.step)
        except Exception as error:  # A tracker's outage must not end the run.
            console.print(f"A tracker missed step {record.step}: {first_line(error)}.")

    def close(self) -> None:
        self.events.close()
        for tracker in self.accelerator.trackers:
            tracker.finish()


def _flatten(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a config to dotted names and plain values, which is all that some trackers take."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            is_plain = isinstance(value, int | float | str)
            flat[prefix + name] = value if is_plain else json.dumps(value)
    return flat
