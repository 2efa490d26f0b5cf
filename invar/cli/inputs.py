"""Groups of options that `invar eval` and `invar calibrate` share, and how each is opened."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from invar._utils.options import Arg, OptionalDir, OptionalFile, number, whole
from invar.cli.base import ENCODER, options
from invar.errors import InvarError, require_extras

if TYPE_CHECKING:
    from collections.abc import Callable

    from invar.data.real.calibration import CalibrationFrames
    from invar.data.real.joint_logs import MotionLog
    from invar.data.real.recording import Recording
    from invar.data.real.twin import Twin
    from invar.eval.models import ModelPair
    from invar.eval.retention.probe import Probe
    from invar.eval.sysid.dynamics.arm import KinematicChain

FRAMES = Arg("FRAMES")
Twins = Annotated[tuple[Path, ...], Arg("TWIN", many=True)]
CameraPairs = Annotated[tuple[str, ...], Arg("REAL[=SIM]")]
Side = Annotated[int, Arg("PIXELS", whole(56, 1024))]


@options
class ModelOptions:
    """An encoder, and the backbone that it is compared with."""

    encoder: Annotated[str, ENCODER]
    """The encoder to measure: anything that invar.load takes."""
    backbone: Annotated[str | None, ENCODER] = None
    """The encoder to compare it with. By default, the one that it was trained from."""
    device: Annotated[str | None, Arg("DEVICE")] = None
    """Where both run. By default cuda if there is a GPU, and else cpu."""

    def load(self) -> "ModelPair":
        from invar.eval.models import load_model_pair

        return load_model_pair(self.encoder, self.backbone, self.device)


@options
class OodOptions:
    """What the test of simulated against real frames samples."""

    other_rig: Annotated[Path | None, FRAMES] = None
    """Real frames of another scene, as a control."""
    frames: Annotated[int, Arg("N", whole(10, 2000))] = 150
    """The most frames in each group: reference, held-out, simulated, and each probe's of --real."""


@options
class RetentionOptions:
    """The real datasets that retention is measured on."""

    positions: Annotated[str | None, Arg("FIELD")] = None
    """The field of --real that holds the gripper's x, y and z. By default, columns named
    x, y and z in a LeRobot dataset, or else `states` in each episode's JSON file."""
    classes: OptionalDir = None
    """A folder with train/CLASS/ and val/CLASS/, as ImageNet has."""
    depth: OptionalDir = None
    """A folder with train and test lists of `rgb depth` pictures, as NYU Depth has."""
    depth_unit: Annotated[float, Arg("METERS", number(lambda unit: unit > 0, "above 0"))] = 0.001
    """The depth that a value of 1 stands for in a depth picture."""
    davis: OptionalDir = None
    """A folder with JPEGImages/ and Annotations/, as DAVIS has."""
    skip_color: bool = False
    """Leave out the color probes."""
    split: Literal["all", "val", "test"] = "all"
    """Which half of those datasets to score."""
    dense_size: Side = 448
    """Takes the place of --size for depth and label propagation."""
    limit: int = 10_000
    """Use at most this many pictures of each dataset."""

    @property
    def color(self) -> bool:
        return not self.skip_color

    @property
    def names_a_dataset(self) -> bool:
        return bool(self.classes or self.depth or self.davis)

    def open(
        self, size: int, real: "Recording | None", camera: str | None, frames: int | None = None
    ) -> "list[Probe]":
        from invar.eval.retention.datasets import open_probes
        from invar.eval.retention.probe import RetentionConfig

        config = RetentionConfig(self.split, size, self.dense_size, self.limit)
        return open_probes(self, config, real, camera, self.davis, frames)


@options
class ArmOptions:
    """A simulated arm, and how a recording's joints map to it."""

    robot: Annotated[str | None, Arg("NAME")] = None
    """A built-in arm model from MuJoCo Menagerie. Only so101 is supported."""
    mjcf: OptionalFile = None
    """Your own model of the arm."""
    units: Literal["radians", "degrees", "percent"] | None = None
    """The units of the recorded joints. By default, those that the values allow."""
    joints: tuple[str, ...] = ()
    """The model's name for each recorded joint, in order."""

    def open(self, recording: Path, tool: str | None) -> "tuple[KinematicChain, MotionLog]":
        require_extras("sim", "eval")
        from invar.data.real.joint_logs import open_log
        from invar.eval.sysid.dynamics.arm import open_arm

        return open_arm(self.robot, self.mjcf, tool), open_log(recording)


@options
class MotionOptions:
    """Recorded motions, and the arm that they are replayed on."""

    recording: Annotated[Path, Arg("PATH")]
    """The arm's commands and positions: a LeRobot dataset, or .npz or .csv files."""
    arm: ArmOptions
    """The arm."""
    tool: Annotated[str | None, Arg("SITE_OR_BODY")] = None
    """The site or body whose path is compared."""

    def open(self) -> "tuple[KinematicChain, MotionLog]":
        return self.arm.open(self.recording, self.tool)


def open_twins(folders: tuple[Path, ...]) -> "list[Twin]":
    require_extras("sim", "eval")
    from invar.data.real.twin import Twin

    return [Twin.open(folder) for folder in folders]


def open_frames(path: str | Path) -> "Recording":
    require_extras("eval")
    from invar.eval import simulated

    return simulated.open_frames(path)


def open_calibration(
    recording: str | None, cameras: tuple[str, ...]
) -> "Callable[[tuple[int, int]], CalibrationFrames] | None":
    """A source of frames of any size from the recording of --int8, if that flag is given."""
    if not recording:
        if cameras:
            raise InvarError("--camera chooses among the cameras of --int8. Give that too.")
        return None
    opened = open_frames(recording)
    from invar.data.real.calibration import sample_frames

    return partial(sample_frames, opened, cameras)
