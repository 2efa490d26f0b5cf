"""metrics.jsonl, TensorBoard events, and any other tracker that accelerate knows."""

import hashlib
import json
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelerate import Accelerator, tracking
from torch.utils.tensorboard import SummaryWriter

from invar._utils.files import write_text
from invar._utils.progress import console
from invar.config import dump
from invar.errors import InvarError, first_line, suggest
from invar.pretrain.run import Run

METRICS = "metrics.jsonl"
REMEMBERED_LINES = 100


def read_metrics(run: Path) -> list[dict[str, Any]]:
    rows = []
    with suppress(FileNotFoundError):
        for line in (run / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # a line that a kill cut short
                rows.append(json.loads(line))
    return rows


def check_trackers(names: tuple[str, ...]) -> None:
    """accelerate itself passes over a tracker that is not installed, in silence."""
    for name in names:
        if name not in tracking.LOGGER_TYPE_TO_CLASS:
            raise InvarError(
                f"There is no tracker '{name}'. {suggest(name, tracking.LOGGER_TYPE_TO_CLASS)}"
            )
        if name not in map(str, tracking.get_available_trackers()):
            raise InvarError(f"The tracker '{name}' is not installed. Run: pip install {name}")


class MetricsLogger:
    def __init__(self, run: Run, step: int, accelerator: Accelerator) -> None:
        """Go on from `step`. Later lines came from steps that are about to be repeated."""
        self.path, self.accelerator = run.folder / METRICS, accelerator
        kept = [row for row in read_metrics(run.folder) if row["step"] <= step]
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))
        self.recent = deque(kept, maxlen=REMEMBERED_LINES)
        self._start_trackers(run)
        self.events = SummaryWriter(str(run.folder / "tensorboard"), purge_step=step + 1)

    def _start_trackers(self, run: Run) -> None:
        names, folder = set(run.config.trackers) - {"tensorboard"}, run.folder.resolve()
        self.accelerator.project_configuration.set_directories(str(folder))
        self.accelerator.log_with = tracking.filter_trackers(sorted(names), folder)
        started = (folder / "run.json").stat().st_mtime_ns
        run_id = hashlib.sha256(f"{folder!r} {started}".encode()).hexdigest()[:16]
        options = {
            "wandb": {"id": run_id, "name": folder.name, "resume": "allow", "dir": str(folder)},
            "mlflow": {"run_name": folder.name},
        }
        try:
            self.accelerator.init_trackers("invar", _flat(dump(run.config)), options)
        except Exception as error:  # each tracker has errors of its own
            raise InvarError(
                f"A tracker did not start ({first_line(error)}). Log in to it, or leave "
                "--trackers out."
            ) from None

    def write(self, row: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self.recent.append(row)
        numbers = {k: v for k, v in row.items() if k != "step" and not isinstance(v, str)}
        for name, value in numbers.items():
            self.events.add_scalar(name, value, row["step"])
        self.events.flush()
        try:
            self.accelerator.log(numbers, step=row["step"])
        except Exception as error:  # a tracker's outage must not end the run
            console.print(f"A tracker missed step {row['step']}: {first_line(error)}.")

    def close(self) -> None:
        self.events.close()
        for tracker in self.accelerator.trackers:
            tracker.finish()


def _flat(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Some trackers take only plain values."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = (
                value if isinstance(value, int | float | str) else json.dumps(value)
            )
    return flat
