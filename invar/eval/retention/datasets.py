"""The list of retention probes, and opening them on the datasets that a user names."""

from pathlib import Path

from invar.data.real.cameras import choose_camera
from invar.data.real.recording import Recording
from invar.eval.retention import classes, color, davis, depth, real
from invar.eval.retention.probe import DatasetOptions, Probe, ProbeSources, RetentionConfig

PROBES: tuple[type[Probe], ...] = (
    classes.ClassificationProbe,
    depth.DepthProbe,
    davis.DavisProbe,
    real.RecordingProbe,
    color.ColorProbe,
)


def open_probes(
    options: DatasetOptions,
    config: RetentionConfig,
    recording: Recording | None,
    camera: str | None,
    davis_folder: Path | None,
    frames: int | None = None,
) -> list[Probe]:
    """Check each dataset that is given, and return its probes. Nothing is encoded yet."""
    camera = choose_camera(recording, camera) if recording else ""
    sources = ProbeSources(options, davis_folder, recording, camera, frames or config.limit)
    return [probe for kind in PROBES for probe in kind.open(sources, config)]
