"""metrics.jsonl and TensorBoard events."""

import json
from contextlib import suppress
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from invar.files import write_text

METRICS = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict[str, float]]:
    rows = []
    with suppress(FileNotFoundError):
        for line in (run / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # a line that a kill cut short
                rows.append(json.loads(line))
    return rows


class Log:
    def __init__(self, run: Path, step: int) -> None:
        """Go on from `step`. Later lines came from steps that are about to be repeated."""
        self.path = run / METRICS
        kept = [row for row in read_metrics(run) if row["step"] <= step]
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))
        self.events = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self.events.add_scalar(name, value, step)

    def close(self) -> None:
        self.events.close()
