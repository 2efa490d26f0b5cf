"""The flags of `invar eval` and `invar calibrate`."""

from argparse import ArgumentParser
from typing import Any

from invar.cli import flags
from invar.cli.pose import add_pose

FRAMES = "a picture, a video, a folder of them, a pattern or a LeRobot dataset"
DEFAULT = "default: %(default)s"
SIDE = flags.between(56, 1024)


def add_probes(commands: Any) -> None:
    parser = flags.command(commands, "eval", "measure an encoder beside its backbone")
    probes = parser.add_subparsers(required=True, metavar="PROBE")

    parser = _probe(probes, "transfer", "fit probes on renders, and score them on real frames")
    _encoder(parser)
    _twins(parser, required=True)
    _number(parser, "--frames", flags.between(2, 1000), 100, "real frames of each camera, at most")
    _number(parser, "--renders", flags.between(16, 1000), 100, "to fit on, for each camera")
    _number(parser, "--seeds", flags.between(1, 20), 3, "policy heads to average over")
    flags.tools(parser)
    parser.add_argument(
        "--domain-randomization",
        action="store_true",
        help="also score the backbone with probes that are fitted on randomized renders",
    )
    _path(parser, "--textures", "DIR", "photographs of surfaces, for those renders")
    _path(parser, "--backgrounds", "DIR", "photographs of places, for those renders")
    parser.add_argument(
        "--shuffle", action="store_true", help="a control: give each frame another frame's state"
    )
    _outputs(parser)

    parser = _probe(probes, "patch-matching", "match clean patches to randomized ones")
    _encoder(parser)
    _path(parser, "--data", "CORPUS", None, required=True)
    splits = ("train", "val", "test")
    parser.add_argument("--split", choices=splits, default="test", help=f"{DEFAULT}; tune on val")
    _number(parser, "--pairs", flags.count, 2000, "score at most this many")
    _outputs(parser)

    parser = _probe(probes, "ood", "test whether simulated frames can be told from real ones")
    _encoder(parser)
    _real_and_sim(parser, needs_real=True, needs_sim=True)
    _ood(parser)
    _size(parser, 224)
    _outputs(parser)

    parser = _probe(probes, "figures", "draw attention, patch PCA and sim-to-real matches")
    _encoder(parser)
    _real_and_sim(parser, needs_real=True, several=False)
    parser.add_argument("--episode", metavar="NAME", help="default: the first")
    parser.add_argument("--frames", type=flags.count, metavar="N", help="default: every one")
    _size(parser, 336)
    _outputs(parser, needs_folder=True)

    parser = _probe(probes, "retention", "measure what the encoder still knows of real images")
    _encoder(parser)
    _path(parser, "--real", "FRAMES", FRAMES)
    parser.add_argument("--camera", metavar="NAME", help="of --real, if it has several")
    _retention(parser)
    _size(parser, 224)
    _outputs(parser)

    parser = _probe(probes, "replay", "replay recorded commands, and compare the tool's path")
    _arm(parser, required=True)
    _outputs(parser)

    parser = _probe(probes, "gap", "put every probe that applies on one page, with a verdict")
    _encoder(parser, required=False)
    _twins(parser, required=False)
    _real_and_sim(parser)
    _ood(parser)
    _retention(parser)
    _size(parser, 224)
    _arm(parser, required=False)
    _outputs(parser, needs_folder=True)


def add_calibrations(commands: Any) -> None:
    parser = flags.command(commands, "calibrate", "fit the simulator to real recordings")
    kinds = parser.add_subparsers(required=True, metavar="WHAT")
    add_pose(kinds)

    parser = _probe(kinds, "camera", "fit a colour grade, a noise law and a background plate")
    _real_and_sim(parser, needs_real=True)
    parser.add_argument("--no-plate", action="store_true", help="keep the scene's own background")
    _path(parser, "--out", "FILE.json", "for `invar render --calibration`", required=True)

    parser = _probe(kinds, "servos", "fit the servos of an MJCF to recorded motions")
    _arm(parser, required=True)
    _number(parser, "--seconds", flags.between(1, 3600), 120, "of motion to fit on")
    _path(parser, "--out", "FILE.xml", "the fitted MJCF", required=True)
    _path(parser, "--json", "FILE", "also write the figures here")


def _probe(group: Any, name: str, summary: str) -> ArgumentParser:
    return flags.command(group, name, summary, module="probes")


def _path(
    parser: ArgumentParser, flag: str, metavar: str, meaning: str | None, required: bool = False
) -> None:
    parser.add_argument(flag, type=flags.path, metavar=metavar, help=meaning, required=required)


def _number(parser: ArgumentParser, flag: str, kind: Any, default: float, meaning: str) -> None:
    parser.add_argument(flag, type=kind, default=default, metavar="N", help=f"{meaning}; {DEFAULT}")


def _encoder(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--encoder", required=required, help="whatever invar.load takes")
    parser.add_argument("--backbone", help="compare with this; default: what it was trained from")
    parser.add_argument("--device", help="default: cuda if there is one, else cpu")


def _twins(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--twin",
        action="extend",
        nargs="+",
        type=flags.path,
        required=required,
        default=[],
        help="a folder from `invar calibrate pose`; give it once for each",
    )


def _outputs(parser: ArgumentParser, needs_folder: bool = False) -> None:
    _path(parser, "--out", "DIR", "write result.json and the figures here", needs_folder)
    _path(parser, "--json", "FILE", "write the result here")


def _size(parser: ArgumentParser, default: int) -> None:
    _number(parser, "--size", SIDE, default, "frames are resized to about this many pixels squared")


def _real_and_sim(
    parser: ArgumentParser, needs_real: bool = False, needs_sim: bool = False, several: bool = True
) -> None:
    _path(parser, "--real", "FRAMES", FRAMES, needs_real)
    _path(parser, "--sim", "FRAMES", "a corpus, or any of those", needs_sim)
    parser.add_argument(
        "--camera",
        action="append" if several else "store",
        default=[] if several else None,
        metavar="REAL[=SIM]",
        help="once for each camera; default: those of the same name" if several else None,
    )


def _ood(parser: ArgumentParser) -> None:
    _path(parser, "--other-rig", "FRAMES", "real frames of another scene, as a control")
    meaning = "at most this many each of reference, held-out and simulated frames"
    _number(parser, "--frames", flags.between(10, 2000), 150, meaning)


def _retention(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--positions", metavar="FIELD", help="holds the gripper's x, y, z in --real"
    )
    _path(parser, "--classes", "DIR", "holds train/CLASS/ and val/CLASS/, as ImageNet does")
    _path(parser, "--depth", "DIR", "holds train and test lists of `rgb depth`, as NYU does")
    _number(parser, "--depth-unit", flags.positive, 0.001, "metres in a depth picture's 1")
    _path(parser, "--davis", "DIR", "holds JPEGImages/ and Annotations/, as DAVIS does")
    parser.add_argument(
        "--split",
        choices=("all", "val", "test"),
        default="all",
        help=f"which half of the retention data to score; {DEFAULT}",
    )
    _number(parser, "--dense-size", SIDE, 448, "--size for depth and label propagation")
    _number(parser, "--limit", flags.count, 10_000, "use at most this many pictures of a set")


def _arm(parser: ArgumentParser, required: bool) -> None:
    meaning = "a LeRobot dataset, or .npz or .csv files" + "; default: --real" * (not required)
    _path(parser, "--recording", "PATH", meaning, required)
    parser.add_argument("--robot", metavar="NAME", help="so101, as MuJoCo Menagerie publishes it")
    _path(parser, "--mjcf", "FILE", "your own model")
    parser.add_argument("--tool", metavar="FRAME", help="its site or body whose path is compared")
    parser.add_argument(
        "--units", choices=("radians", "degrees", "percent"), help="default: what the values allow"
    )
    parser.add_argument(
        "--joints",
        type=flags.names,
        default=[],
        metavar="A,B,...",
        help="the model's name for each recorded joint, in order",
    )
