"""A function for each probe and calibration. Recordings open before a network loads."""

from argparse import Namespace
from typing import TYPE_CHECKING

from invar.cli import tables
from invar.errors import InvarError, require_extras
from invar.report import summaries
from invar.results import Outputs, Result

if TYPE_CHECKING:
    from invar.dynamics.arm import Arm
    from invar.probes.retention.read import Read
    from invar.probes.subjects import Subjects
    from invar.recordings.motions import Log
    from invar.recordings.recording import Recording
    from invar.recordings.twin import Twin


def transfer(args: Namespace) -> None:
    if (args.textures or args.backgrounds) and not args.domain_randomization:
        raise InvarError("--textures and --backgrounds need --domain-randomization.")
    twins = _twins(args)
    from invar.report.transfer_page import PAGE, write_transfer_page
    from invar.transfer.config import TransferConfig
    from invar.transfer.evaluate import evaluate_transfer

    config = TransferConfig(
        renders=args.renders,
        frames=args.frames,
        seeds=args.seeds,
        tools=tuple(args.tool),
        domain_randomization=args.domain_randomization,
        textures=args.textures and str(args.textures),
        backgrounds=args.backgrounds and str(args.backgrounds),
        shuffle=args.shuffle,
    )
    evaluation = evaluate_transfer(_subjects(args), twins, config, _outputs(args))
    tables.show(summaries.transfer(evaluation.result), evaluation.result["warnings"])
    print(evaluation.result["verdict"])
    if args.out:
        write_transfer_page(args.out / PAGE, evaluation)
        print(f"Report: {args.out / PAGE}")


def patch_matching(args: Namespace) -> None:
    from invar.corpus import Corpus

    if args.out:
        require_extras("eval")
    corpus = Corpus.open(args.data)
    from invar.probes.patch_matching import patch_matching

    _report(patch_matching(*_subjects(args), corpus, args.split, args.pairs, _outputs(args)), args)


def ood(args: Namespace) -> None:
    real, sim, other_rig = (_frames(args, name) for name in ("real", "sim", "other_rig"))
    assert real and sim
    from invar.recordings.cameras import pair_cameras

    pair_cameras(real, sim, args.camera)
    from invar.probes.ood import ood

    options = args.camera, other_rig, args.frames, args.size, _outputs(args)
    _report(ood(_subjects(args), real, sim, *options), args)


def figures(args: Namespace) -> None:
    real, sim = _frames(args, "real"), _frames(args, "sim")
    assert real
    from invar.report.films import draw_figures

    options = args.json, args.camera, args.episode, args.frames, args.size
    for name in draw_figures(_subjects(args), real, sim, args.out, *options)["files"]:
        print(args.out / name)


def retention(args: Namespace) -> None:
    require_extras("eval")
    if not (args.real or args.classes or args.depth or args.davis):
        raise InvarError("There is nothing to read. Give --real, --classes, --depth or --davis.")
    reads = _reads(args, _frames(args, "real"), args.camera)
    from invar.probes.retention import retention

    _report(retention(_subjects(args), reads, _outputs(args)), args)


def replay(args: Namespace) -> None:
    arm, log = _arm_and_log(args)
    from invar.dynamics.replay import replay

    _report(replay(arm, log, args.units, args.joints, _outputs(args)), args)


def gap(args: Namespace) -> None:
    require_extras("eval")
    has_arm = bool(args.recording or args.robot or args.mjcf)
    has_sets = bool(args.sim or args.other_rig or args.classes or args.depth or args.davis)
    has_frames = bool(args.real or args.twin)
    is_incomplete = (has_frames and not args.encoder) or (has_sets and not args.real)
    if is_incomplete or not (has_frames or has_arm):
        raise InvarError(
            "Give --encoder, --real and --sim for the gap in appearance, --recording with --robot "
            "or --mjcf for the gap in dynamics, or both. With --encoder, --twin measures transfer."
        )
    from invar.recordings import twin

    if args.real and twin.is_twin(args.real):
        args.twin = args.twin or [args.real]
        args.real = args.real / twin.FRAMES if has_sets else None
    twins = _twins(args) if args.twin else []
    real, sim, other_rig = (_frames(args, name) for name in ("real", "sim", "other_rig"))
    from invar.gap import PAGE, Frames, Twins, gap
    from invar.recordings.cameras import name_cameras, pair_cameras

    frames = replayed = paired = None
    if real:
        cameras = pair_cameras(real, sim, args.camera) if sim else name_cameras(real, args.camera)
        reads = _reads(args, real, next(iter(cameras)))
        options = reads, other_rig, args.frames, args.size
        frames = Frames(_subjects(args), real, sim, cameras, *options)
    if twins:
        paired = Twins(
            frames.subjects if frames else _subjects(args), twins, (args.tool,) if args.tool else ()
        )
    if has_arm:  # after the encoder: triton crashes if it is imported after MuJoCo's Mesa
        args.recording = args.recording or args.real
        arm, log = _arm_and_log(args)
        from invar.dynamics.replay import replay

        replayed = replay(arm, log, args.units, args.joints)
    result = gap(frames, replayed, args.out, args.json, paired)
    tables.show(summaries.transfer(result["transfer"]) if twins else [], result["warnings"])
    print(result["verdict"]["summary"])
    for name in ("appearance", "dynamics"):
        print(f"  {name.capitalize()}: {result['verdict'][name]['text']}")
    print(f"Report: {args.out / PAGE}")


def camera(args: Namespace) -> None:
    real, sim = _frames(args, "real"), _frames(args, "sim")
    assert real
    from invar.probes.camera import calibrate_camera

    result = calibrate_camera(real, sim, args.out, args.camera, not args.no_plate)
    tables.show(summaries.camera(result), result["warnings"])
    print(f"Calibration, for `invar render --calibration`: {args.out}")


def servos(args: Namespace) -> None:
    arm, log = _arm_and_log(args)
    from invar.dynamics.calibrate import calibrate_servos

    options = args.units, args.joints, args.seconds, Outputs(args.json)
    result = calibrate_servos(arm, log, args.out, *options)
    tables.show(summaries.servos(result), result["warnings"])
    print(f"Model: {args.out}")


def _outputs(args: Namespace) -> Outputs:
    return Outputs(args.json, args.out)


def _report(result: Result, args: Namespace) -> None:
    """The table and the charts that go by the probe's name."""
    tables.show(getattr(summaries, args.run)(result), result.get("warnings", ()))
    if args.out:
        from invar.report import charts

        charts.save(getattr(charts, args.run), result, args.out)
        print(f"Result and figures: {args.out}")


def _subjects(args: Namespace) -> "Subjects":
    from invar.probes.subjects import load_subjects

    return load_subjects(args.encoder, args.backbone, args.device)


def _twins(args: Namespace) -> "list[Twin]":
    require_extras("sim", "eval")
    from invar.recordings.twin import Twin

    return [Twin.open(folder) for folder in args.twin]


def _frames(args: Namespace, name: str) -> "Recording | None":
    require_extras("eval")
    from invar.probes.simulated import open_frames

    path = getattr(args, name)
    return open_frames(path) if path else None


def _reads(args: Namespace, real: "Recording | None", camera: str | None) -> "list[Read]":
    from invar.probes.retention.read import Settings
    from invar.probes.retention.sets import open_reads

    settings = Settings(args.split, args.size, args.dense_size, args.limit)
    return open_reads(args, settings, real, camera, args.davis)


def _arm_and_log(args: Namespace) -> "tuple[Arm, Log]":
    require_extras("sim", "eval")
    if not args.recording:
        raise InvarError("Give --recording the arm's commands and positions.")
    from invar.dynamics.arm import open_arm
    from invar.recordings.motions import open_log

    return open_arm(args.robot, args.mjcf, args.tool), open_log(args.recording)
