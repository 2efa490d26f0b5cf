"""The settings of a camera pose calibration. Each is a flag of `invar calibrate pose`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from invar._utils.options import FILE, Arg, OptionalFile, number, whole

MAX_LAG = 1000  # frames
_LAG = Arg("FRAMES", number(lambda lag: abs(lag) <= MAX_LAG, f"from -{MAX_LAG} to {MAX_LAG}"))


@dataclass(frozen=True)
class PoseConfig:
    """The scene and the recording that a twin is made from, and what is fitted."""

    mjcf: Annotated[Path, FILE]
    """Your scene."""
    real: Annotated[Path, Arg("RECORDING")]
    """A LeRobot dataset, a video, a folder of videos or pictures, a pattern or a twin."""
    cameras: Annotated[Sequence[str], Arg("[REAL=]NAME")]
    """A camera of the scene, once for each. It must start within about 10 cm and 10 degrees of
    the real one. REAL is the recording's name for it, if that differs."""
    states: OptionalFile = None
    """The joints, with a row for each frame: a .npy, .npz or .csv file, or a folder with a file
    for each episode. By default, the dataset's or the twin's own."""
    episodes: OptionalFile = None
    """The episode of each row, as .npy or text."""
    state_field: Annotated[str, Arg("FIELD")] = "observation.state"
    """The field that holds the joints in a LeRobot dataset."""
    joints: Sequence[str] = ()
    """The model's name for each recorded joint, in order."""
    units: Literal["radians", "degrees", "percent"] | None = None
    """The units of the recorded joints. By default, those that the values allow."""
    offsets: Annotated[Sequence[str], Arg("JOINT=DEGREES")] = ()
    """An angle to add to a recorded hinge whose zero is off, once for each."""
    points: OptionalFile = None
    """A table of frame, point, x and y, from which to start a camera that is far off."""
    calibrated: Annotated[Sequence[str] | None, Arg("NAME", many=True)] = None
    """Take these cameras as they are, and fit only their lag. With no name, all of them."""
    keep_focal: bool = False
    """Trust the scene's intrinsics, and fit only the pose and the lag."""
    lag: Annotated[float | None, _LAG] = None
    """How far the video runs behind the states. By default, it is fitted."""
    max_frames: Annotated[int, Arg("N", whole(1, 100_000))] = 2000
    """Keep at most this many frames of each camera, evenly spaced."""

    def is_calibrated(self, camera: str) -> bool:
        return self.calibrated is not None and (not self.calibrated or camera in self.calibrated)
