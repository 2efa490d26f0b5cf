"""Opening the retention probes for the datasets that a user names."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from invar.data.real.cameras import choose_camera
from invar.data.real.recording import Recording
from invar.eval.retention.classes import ClassificationProbe
from invar.eval.retention.davis import DavisProbe
from invar.eval.retention.depth import DepthProbe
from invar.eval.retention.probe import Probe, RetentionConfig
from invar.eval.retention.real import recording_probes


class DatasetOptions(Protocol):
    """The flags or config fields of these names, which `invar eval retention --help` describes."""

    @property
    def classes(self) -> str | Path | None: ...
    @property
    def depth(self) -> str | Path | None: ...
    @property
    def depth_unit(self) -> float: ...
    @property
    def positions(self) -> str | None: ...


def open_probes(
    options: DatasetOptions,
    config: RetentionConfig,
    real: Recording | None,
    camera: str | None,
    davis: Path | None,
    frames: int | None = None,
) -> list[Probe]:
    """Check each dataset that is given, and return its probes. Nothing is encoded yet.

    `frames` caps the frames that each probe takes from `real`.
    """
    probes: list[Probe] = []
    if options.classes:
        probes.append(ClassificationProbe(Path(options.classes).expanduser(), config))
    if options.depth:
        probes.append(DepthProbe(Path(options.depth).expanduser(), config, options.depth_unit))
    if davis:
        probes.append(DavisProbe(davis, config))
    if real:
        config = replace(config, limit=min(config.limit, frames or config.limit))
        probes += recording_probes(real, choose_camera(real, camera), config, options.positions)
    return probes
