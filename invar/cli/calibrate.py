"""The commands of `invar calibrate`."""

from pathlib import Path
from typing import Annotated

from invar._utils.options import Arg, OptionalFile, whole
from invar.cli import tables
from invar.cli.base import Command, options
from invar.cli.inputs import FRAMES, CameraPairs, MotionOptions, open_frames
from invar.errors import require_extras
from invar.eval.sysid.pose.config import PoseConfig


@options
class CalibratePose(Command):
    """Fit the poses of a scene's cameras to a recording, and make a twin."""

    config: PoseConfig
    """The recording and the fit."""
    out: Annotated[Path, Arg("TWIN")]
    """A new or empty folder."""

    def run(self) -> None:
        require_extras("sim", "eval")
        from invar.sim.render.gl import find_backend

        find_backend().activate()
        from invar.eval.sysid.pose.calibrate import calibrate_pose
        from invar.eval.sysid.pose.folder import OVERLAY

        record = calibrate_pose(self.config, self.out)
        for name, camera in record.cameras.items():
            tables.show_camera(name, camera)
        tables.show_warnings(record.warnings)
        print(f"Twin: {self.out}")
        print(f"Check that the green outlines follow the robot: {self.out / OVERLAY}")


@options
class CalibrateCamera(Command):
    """Fit a real camera's color grade, noise and background plate."""

    real: Annotated[Path, FRAMES]
    """Real frames: a picture, a video, a folder of them, a pattern or a LeRobot dataset."""
    out: Annotated[Path, Arg("FILE.json")]
    """The calibration to write, for `invar render --calibration`."""
    sim: Annotated[str | None, FRAMES] = None
    """Simulated frames of the same scene: a corpus, or anything that --real takes."""
    cameras: CameraPairs = ()
    """A camera to fit, once for each. By default, those that have the same name in both."""
    no_plate: bool = False
    """Keep the scene's own background."""

    def run(self) -> None:
        real = open_frames(self.real)
        sim = open_frames(self.sim) if self.sim else None
        from invar.eval.sysid.camera import calibrate_camera
        from invar.report import summaries

        result = calibrate_camera(real, sim, self.out, self.cameras, not self.no_plate)
        tables.show(summaries.camera(result), result["warnings"])
        print(f"Calibration, for `invar render --calibration`: {self.out}")


@options
class CalibrateServos(Command):
    """Fit the servos of an MJCF model to recorded motions."""

    motion: MotionOptions
    """The arm."""
    out: Annotated[Path, Arg("FILE.xml")]
    """The fitted model to write."""
    json: OptionalFile = None
    """Also write the result here."""
    seconds: Annotated[int, Arg("N", whole(1, 3600))] = 120
    """Fit on this many seconds of motion."""

    def run(self) -> None:
        arm, log = self.motion.open()
        from invar._utils.results import ResultFiles
        from invar.eval.sysid.dynamics.calibrate import calibrate_servos
        from invar.report import summaries

        mapping = self.motion.arm
        files = ResultFiles(self.json)
        result = calibrate_servos(
            arm, log, self.out, mapping.units, mapping.joints, self.seconds, files
        )
        tables.show(summaries.servos(result), result["warnings"])
        print(f"Model: {self.out}")
