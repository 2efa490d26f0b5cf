"""`invar calibrate servos`: identify the servos on some motions, and validate on the others."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict

from invar._utils.files import Format, write_text
from invar._utils.folders import LOCK, sole_writer
from invar._utils.results import NOWHERE, ResultFiles, check_new
from invar.data.real.joint_logs import MIN_ROWS, Motion, MotionLog
from invar.errors import InvarError
from invar.eval.sysid.dynamics import replay
from invar.eval.sysid.dynamics.align import align
from invar.eval.sysid.dynamics.arm import KinematicChain, open_arm
from invar.eval.sysid.dynamics.fit import fit_servos
from invar.eval.sysid.dynamics.objective import ReplayObjective
from invar.eval.sysid.dynamics.screening import screen
from invar.eval.sysid.dynamics.servo import Servo
from invar.metrics.intervals import summarize
from invar.version import __version__

DEFAULT_SECONDS = 120
HOLD_OUT_EVERY = 3


class FittedValue(TypedDict):
    """One parameter of one servo. None stands for no limit."""

    before: float | None
    after: float | None
    identified: bool


class ServoFitResult(replay.ReplayResult):
    """The JSON of `invar calibrate servos`. Its top level scores the fit on held-out motions."""

    before: replay.ReplayScores  # the original model, on the same motions
    change: dict[str, Any]  # the paired change of "loss", with "intervals"
    servos: dict[str, dict[str, FittedValue]]  # by joint, and then by parameter
    fitted_on: list[str]


FORMAT = Format[ServoFitResult]("servo-fit", 1)


def calibrate_servos(
    arm: KinematicChain,
    log: MotionLog,
    out: Path,
    units: str | None = None,
    joints: Sequence[str] = (),
    seconds: int = DEFAULT_SECONDS,
    outputs: ResultFiles = NOWHERE,
) -> ServoFitResult:
    """Fit the servos on about `seconds` of the log, and write the fitted MJCF to `out`."""
    check_new(out, ".xml")
    with sole_writer(out.with_name(f".{out.name}{LOCK}"), out, keep=False):
        check_new(out, ".xml")  # Another fit may have just finished.
        result, text = _fit(arm, log, out, units, joints, seconds, outputs)
        # The model comes last, so that a run that is stopped can be repeated.
        outputs.write(dict(result))
        write_text(out, text)
    return result


def _fit(
    arm: KinematicChain,
    log: MotionLog,
    out: Path,
    units: str | None,
    joints: Sequence[str],
    seconds: int,
    outputs: ResultFiles,
) -> tuple[ServoFitResult, str]:
    """The result, and the text of the fitted MJCF."""
    if outputs.json_file and outputs.json_file.resolve() == out.resolve():
        raise InvarError(f"--out and --json are both {out}. Give --json another file.")
    motions, units = align(log, arm, units, joints)
    inputs = replay.describe_inputs(arm, log, units, joints) | {"seconds": seconds}
    outputs.check(inputs)
    screening = screen(arm, motions)
    if screening.unusable:
        raise InvarError(f"{log.path}: {screening.unusable}")
    training, held_out = split_motions(screening.motions)
    before, loss_before = replay.score(arm, held_out, "Original")
    original = [Servo.from_model(arm.model, joint) for joint in arm.joints]
    fit = fit_servos(ReplayObjective(arm, training, seconds), original)
    text = _fitted_mjcf(arm, fit.servos, out.parent)
    after, loss_after = replay.score(_open_draft(text, out, arm.tool), held_out, "Fitted")
    if loss_after[0] >= loss_before[0]:
        raise InvarError(
            f"The fit is no better on the motions left out (a loss of {loss_after[0]:.4f}, against "
            f"{loss_before[0]:.4f}), so none was written. Keep the model, or record more motions."
        )
    warnings = screening.warnings + replay.caveats(held_out, units)
    servos: dict[str, dict[str, FittedValue]] = {}
    for joint, old, new, identified in zip(arm.joints, original, *fit, strict=True):
        servos[joint.name] = {
            name: {
                "before": _finite(asdict(old)[name]),
                "after": _finite(value),
                "identified": name in identified,
            }
            for name, value in asdict(new).items()
        }
        if new.lowest_command > old.lowest_command or new.highest_command < old.highest_command:
            warnings.append(
                f"{joint.name} now stops at {new.lowest_command:.3g} and "
                f"{new.highest_command:.3g}, as it seemed to in the log. If something only stood "
                "in its way, restore its ctrlrange."
            )
    result: ServoFitResult = {
        **after,
        "before": before,
        "change": summarize({"loss": loss_after - loss_before}),
        "servos": servos,
        "fitted_on": [motion.name for motion in training],
        "warnings": warnings,
        "problems": log.problems,
        "inputs": inputs,
    }
    return FORMAT.stamp(result), text


def _open_draft(text: str, out: Path, tool: str) -> KinematicChain:
    """Load the model from beside `out`, where its assets resolve as they will from there."""
    draft = out.with_name(f".{out.stem}.draft.xml")
    try:
        draft.write_text(text, encoding="utf-8")
        return replace(open_arm(None, draft, tool), name=str(out))
    finally:
        draft.unlink(missing_ok=True)


def split_motions(motions: Sequence[Motion]) -> tuple[list[Motion], list[Motion]]:
    """Hold out every third motion, starting with the second, or the last third of a lone one."""
    if len(motions) > 1:
        held_out = list(motions[1::HOLD_OUT_EVERY])
        return [motion for motion in motions if motion not in held_out], held_out
    (motion,) = motions
    count = len(motion.times)
    if count < HOLD_OUT_EVERY * MIN_ROWS:
        raise InvarError(f"{motion.name} has only {count} rows. Record a longer motion.")
    cut = count - count // HOLD_OUT_EVERY
    return [motion.rows(0, cut)], [motion.rows(cut, count)]


def _fitted_mjcf(arm: KinematicChain, servos: list[Servo], folder: Path) -> str:
    spec = arm.spec.copy()
    for servo, joint in zip(servos, arm.joints, strict=True):
        servo.set_in_spec(spec, joint, arm.model.opt.timestep)
    spec.compile()
    source = Path(arm.spec.modelfiledir).absolute()
    folder = folder.absolute()
    # Assets stay where they are. A file that is written beside them can move with them.
    spec.meshdir, spec.texturedir = (
        os.path.relpath(assets, folder) if source.is_relative_to(folder) else str(assets)
        for assets in (source / spec.meshdir, source / spec.texturedir)
    )
    spec.modelfiledir = f"{folder}/"
    return f"<!-- Servos fitted by invar {__version__}. -->\n{spec.to_xml()}"


def _finite(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None  # Adding 0.0 turns -0.0 into 0.0.
