"""From the sets that a user names to the reads that they allow."""

from pathlib import Path
from typing import Any

from invar.probes.retention.classes import Classes
from invar.probes.retention.davis import Davis
from invar.probes.retention.depth import Depth
from invar.probes.retention.read import Read, Settings
from invar.probes.retention.real import reads_of
from invar.recordings.cameras import choose_camera
from invar.recordings.recording import Recording


def open_reads(
    named: Any, settings: Settings, real: Recording | None, camera: str | None, davis: Path | None
) -> list[Read]:
    """`named` has `classes`, `depth`, `depth_unit` and `positions`, as flags or as fields."""
    reads: list[Read] = []
    if named.classes:
        reads.append(Classes(Path(named.classes).expanduser(), settings))
    if named.depth:
        reads.append(Depth(Path(named.depth).expanduser(), settings, named.depth_unit))
    if davis:
        reads.append(Davis(davis, settings))
    if real:
        reads += reads_of(real, choose_camera(real, camera), settings, named.positions)
    return reads
