"""The settings of `invar calibrate pose`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PoseConfig:
    """What a twin is made from. Each field is a flag, which docs/twins.md describes.

    Attributes:
        cameras: Each is the scene's name for a camera, or REAL=NAME.
        calibrated: The cameras to take as they are. Empty means all of them, and None none.
        lag: In frames. None fits it.
    """

    mjcf: Path
    real: Path
    cameras: Sequence[str]
    states: Path | None = None
    episodes: Path | None = None
    state_field: str = "observation.state"
    joints: Sequence[str] = ()
    units: str | None = None
    points: Path | None = None
    calibrated: Sequence[str] | None = None
    keep_focal: bool = False
    lag: float | None = None
    max_frames: int = 2000

    def is_calibrated(self, camera: str) -> bool:
        return self.calibrated is not None and (not self.calibrated or camera in self.calibrated)
