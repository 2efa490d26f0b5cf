"""The flags of `invar calibrate pose`, and what it prints."""

import argparse
import math
import sys
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from invar.cli import flags
from invar.errors import require_extras

if TYPE_CHECKING:
    from invar.eval.sysid.pose.records import CameraRecord

MAX_LAG = 1000  # frames


def add_pose(group: Any) -> None:
    summary = "fit the pose of a scene's cameras to a recording, and make a twin"
    add = flags.command(group, "pose", summary, module="pose").add_argument
    add("--mjcf", required=True, type=flags.path, metavar="FILE", help="your scene")
    add(
        "--real",
        required=True,
        type=flags.path,
        metavar="RECORDING",
        help="a LeRobot dataset, a video, a folder of videos or pictures, a pattern or a twin",
    )
    add(
        "--states",
        type=flags.path,
        metavar="FILE",
        help="a row for each frame, as .npy, .npz or .csv, or a folder with a file for each "
        "episode; default: the dataset's or the twin's own",
    )
    add(
        "--camera",
        required=True,
        action="append",
        dest="cameras",
        metavar="[REAL=]NAME",
        help="a camera of the scene, within about 10 cm and 10 degrees; once for each",
    )
    add("--out", required=True, type=flags.path, metavar="TWIN", help="a new or empty folder")
    add("--episodes", type=flags.path, metavar="FILE", help="each row's episode, as .npy or text")
    add(
        "--state-field",
        default="observation.state",
        metavar="FIELD",
        help="holds the joints in a LeRobot dataset; default: %(default)s",
    )
    add(
        "--joints",
        type=flags.names,
        default=[],
        metavar="A,B,...",
        help="the model's name for each recorded joint, in order",
    )
    add("--units", choices=("radians", "degrees", "percent"), help="default: what the values allow")
    add(
        "--points",
        type=flags.path,
        metavar="FILE",
        help="start a camera that is far off from a table of frame, point, x, y",
    )
    add(
        "--calibrated",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="take these cameras as they are, or with no name all of them",
    )
    add("--keep-focal", action="store_true", help="trust the scene's intrinsics, and fit the pose")
    add(
        "--lag",
        type=_lag,
        metavar="FRAMES",
        help="how far the video runs behind the states; default: fitted",
    )
    add(
        "--max-frames",
        type=flags.between(1, 100_000),
        default=2000,
        metavar="N",
        help="keep at most this many for each camera, evenly spaced; default: %(default)s",
    )


def pose(args: argparse.Namespace) -> None:
    require_extras("sim", "eval")
    from invar.sim.render.gl import find_backend

    find_backend().activate()
    from invar.eval.sysid.pose.calibrate import calibrate_pose
    from invar.eval.sysid.pose.config import PoseConfig
    from invar.eval.sysid.pose.folder import OVERLAY

    config = PoseConfig(**{field.name: getattr(args, field.name) for field in fields(PoseConfig)})
    record = calibrate_pose(config, args.out)
    for name, camera in record.cameras.items():
        _show(name, camera)
    for line in record.warnings:
        print(f"Warning: {line}", file=sys.stderr)
    print(f"Twin: {args.out}")
    print(f"Check that the green outlines follow the robot: {args.out / OVERLAY}")


def _show(name: str, camera: "CameraRecord") -> None:
    values = {
        "pose": f"moved {100 * camera.moved_m:.1f} cm and {camera.turned_degrees:.1f} degrees",
        "focal": f"{camera.focal:.1f} px",
        "lag": f"{camera.lag:.2f} frames",
    }
    print(f"Camera {name}: {camera.frames} frames of {camera.width}x{camera.height}")
    for parameter, value in values.items():
        how = f"held fixed: {camera.held[parameter]}" if parameter in camera.held else "fitted"
        print(f"  {parameter:<9} {value} ({how})")
    if camera.outline_offset is not None:
        print(f"  outlines  score {camera.outline_score:.2f}, {camera.outline_offset:.1f} px off")


def _lag(word: str) -> float:
    try:
        lag = float(word)
    except ValueError:
        lag = math.nan
    if not abs(lag) <= MAX_LAG:
        raise argparse.ArgumentTypeError(f"'{word}' is not a number from -{MAX_LAG} to {MAX_LAG}")
    return lag
