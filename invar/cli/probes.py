"""A function for each probe and calibration. Recordings open before a network loads."""

from argparse import Namespace
from typing import TYPE_CHECKING

from invar._utils.results import Result, ResultFiles
from invar.cli import tables
from invar.errors import InvarError, require_extras
from invar.report import summaries

if TYPE_CHECKING:
    from invar.data.real.joint_logs import MotionLog
    from invar.data.real.recording import Recording
    from invar.data.real.twin import Twin
    from invar.eval.models import ModelPair
    from invar.eval.retention.probe import Probe
    from invar.eval.sysid.dynamics.arm import KinematicChain


def transfer(args: Namespace) -> None:
    if (args.textures or args.backgrounds) and not args.domain_randomization:
        raise InvarError("--textures and --backgrounds need --domain-randomization.")
    twins = _twins(args)
    from invar.eval.transfer.config import TransferConfig
    from invar.eval.transfer.evaluate import evaluate_transfer
    from invar.report.transfer_page import PAGE, write_transfer_page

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
    from invar.data.shards import Corpus

    if args.out:
        require_extras("eval")
    corpus = Corpus.open(args.data)
    from invar.eval.patch_matching import patch_matching

    _report(patch_matching(*_subjects(args), corpus, args.split, args.pairs, _outputs(args)), args)


def ood(args: Namespace) -> None:
    real, sim, other_rig = (_frames(args, name) for name in ("real", "sim", "other_rig"))
    assert real and sim
    from invar.data.real.cameras import pair_cameras

    pair_cameras(real, sim, args.camera)
    from invar.eval.ood import ood

    options = args.camera, other_rig, args.frames, args.size, _outputs(args)
    _report(ood(_subjects(args), real, sim, *options), args)


def figures(args: Namespace) -> None:
    real, sim = _frames(args, "real"), _frames(args, "sim")
    assert real
    from invar.workflows.figures import draw_figures

    options = args.json, args.camera, args.episode, args.frames, args.size
    for name in draw_figures(_subjects(args), real, sim, args.out, *options)["files"]:
        print(args.out / name)


def retention(args: Namespace) -> None:
    require_extras("eval")
    if not (args.real or args.classes or args.depth or args.davis):
        raise InvarError("There is nothing to read. Give --real, --classes, --depth or --davis.")
    reads = _reads(args, _frames(args, "real"), args.camera)
    from invar.eval.retention import retention

    _report(retention(_subjects(args), reads, _outputs(args)), args)


def replay(args: Namespace) -> None:
    arm, log = _arm_and_log(args)
    from invar.eval.sysid.dynamics.replay import replay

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
    from invar.data.real import twin

    if args.real and twin.is_twin(args.real):
        args.twin = args.twin or [args.real]
        args.real = args.real / twin.FRAMES if has_sets else None
    twins = _twins(args) if args.twin else []
    real, sim, other_rig = (_frames(args, name) for name in ("real", "sim", "other_rig"))
    from invar.data.real.cameras import name_cameras, pair_cameras
    from invar.workflows.gap import PAGE, AppearanceInputs, TransferInputs, gap

    frames = replayed = paired = None
    if real:
        cameras = pair_cameras(real, sim, args.camera) if sim else name_cameras(real, args.camera)
        reads = _reads(args, real, next(iter(cameras)))
        options = reads, other_rig, args.frames, args.size
        frames = AppearanceInputs(_subjects(args), real, sim, cameras, *options)
    if twins:
        paired = TransferInputs(
            frames.subjects if frames else _subjects(args), twins, (args.tool,) if args.tool else ()
        )
    if has_arm:  # after the encoder: triton crashes if it is imported after MuJoCo's Mesa
        args.recording = args.recording or args.real
        arm, log = _arm_and_log(args)
        from invar.eval.sysid.dynamics.replay import replay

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
    from invar.eval.sysid.camera import calibrate_camera

    result = calibrate_camera(real, sim, args.out, args.camera, not args.no_plate)
    tables.show(summaries.camera(result), result["warnings"])
    print(f"Calibration, for `invar render --calibration`: {args.out}")


def servos(args: Namespace) -> None:
    arm, log = _arm_and_log(args)
    from invar.eval.sysid.dynamics.calibrate import calibrate_servos

    options = args.units, args.joints, args.seconds, ResultFiles(args.json)
    result = calibrate_servos(arm, log, args.out, *options)
    tables.show(summaries.servos(result), result["warnings"])
    print(f"Model: {args.out}")


def _outputs(args: Namespace) -> ResultFiles:
    return ResultFiles(args.json, args.out)


def _report(result: Result, args: Namespace) -> None:
    """The table and the charts that go by the probe's name."""
    tables.show(getattr(summaries, args.run)(result), result.get("warnings", ()))
    if args.out:
        from invar.report import charts

        charts.save(getattr(charts, args.run), result, args.out)
        print(f"Result and figures: {args.out}")


def _subjects(args: Namespace) -> "ModelPair":
    from invar.eval.models import load_model_pair

    return load_model_pair(args.encoder, args.backbone, args.device)


def _twins(args: Namespace) -> "list[Twin]":
    require_extras("sim", "eval")
    from invar.data.real.twin import Twin

    return [Twin.open(folder) for folder in args.twin]


def _frames(args: Namespace, name: str) -> "Recording | None":
    require_extras("eval")
    from invar.eval.simulated import open_frames

    path = getattr(args, name)
    return open_frames(path) if path else None


def _reads(args: Namespace, real: "Recording | None", camera: str | None) -> "list[Probe]":
    from invar.eval.retention.datasets import open_probes
    from invar.eval.retention.probe import RetentionConfig

    settings = RetentionConfig(args.split, args.size, args.dense_size, args.limit)
    return open_probes(args, settings, real, camera, args.davis)


def _arm_and_log(args: Namespace) -> "tuple[KinematicChain, MotionLog]":
    require_extras("sim", "eval")
    if not args.recording:
        raise InvarError("Give --recording the arm's commands and positions.")
    from invar.data.real.joint_logs import open_log
    from invar.eval.sysid.dynamics.arm import open_arm

    return open_arm(args.robot, args.mjcf, args.tool), open_log(args.recording)
