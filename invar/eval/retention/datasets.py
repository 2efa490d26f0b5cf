"""From the sets that a user names to the reads that they allow."""

from pathlib import Path
from typing import Any

from invar.data.real.cameras import choose_camera
from invar.data.real.recording import Recording
from invar.eval.retention.classes import Classes
from invar.eval.retention.davis import Davis
from invar.eval.retention.depth import Depth
from invar.eval.retention.probe import Probe, RetentionConfig
from invar.eval.retention.real import reads_of


def open_probes(
    named: Any,
    settings: RetentionConfig,
    real: Recording | None,
    camera: str | None,
    davis: Path | None,
) -> list[Probe]:
    """`named` has `classes`, `depth`, `depth_unit` and `positions`, as flags or as fields."""
    reads: list[Probe] = []
    if named.classes:
        reads.append(Classes(Path(named.classes).expanduser(), settings))
    if named.depth:
        reads.append(Depth(Path(named.depth).expanduser(), settings, named.depth_unit))
    if davis:
        reads.append(Davis(davis, settings))
    if real:
        reads += reads_of(real, choose_camera(real, camera), settings, named.positions)
    return reads
