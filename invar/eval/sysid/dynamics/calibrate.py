"""`invar calibrate servos`: fit on some motions, write the MJCF, and score that on the others."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from invar._utils.files import Format, write_text
from invar._utils.results import NOWHERE, Result, ResultFiles, check_new
from invar.data.real.joint_logs import MIN_ROWS, Motion, MotionLog
from invar.errors import InvarError
from invar.eval.sysid.dynamics import replay
from invar.eval.sysid.dynamics.align import align
from invar.eval.sysid.dynamics.arm import KinematicChain, open_arm
from invar.eval.sysid.dynamics.fit import fit_servos
from invar.eval.sysid.dynamics.objective import Objective
from invar.eval.sysid.dynamics.servo import Servo
from invar.metrics.intervals import summarise
from invar.version import __version__

FORMAT = Format("servo-fit", 1)
SECONDS = 120
HOLD_OUT_EVERY = 3


def calibrate_servos(
    arm: KinematicChain,
    log: MotionLog,
    out: Path,
    units: str | None = None,
    joints: Sequence[str] = (),
    seconds: int = SECONDS,
    outputs: ResultFiles = NOWHERE,
) -> Result:
    """The top level of the result is the written model's replay of the motions left out."""
    check_new(out, ".xml")
    if outputs.json_file and outputs.json_file.resolve() == out.resolve():
        raise InvarError(f"--out and --json are both {out}. Give --json another file.")
    motions, units = align(log, arm, units, joints)
    inputs = replay.describe(arm, log, units, joints) | {"seconds": seconds}
    outputs.check(inputs)
    fitted, held_out = split(motions)
    before = replay.score(arm, held_out, "As it is")
    own = [Servo.of(arm.model, joint) for joint in arm.joints]
    fit = fit_servos(Objective(arm, fitted, seconds), own)
    write_text(out, _mjcf(arm, fit.servos, out.parent))
    after = replay.score(open_arm(None, out, arm.tool), held_out, "Fitted")
    warnings = replay.caveats(held_out, units)
    if after.figures["loss"][0] >= before.figures["loss"][0]:
        warnings.append("The fit is no better on the motions left out. Keep the model as it was.")
    warnings += [
        f"{joint.name} now stops at {new.lowest_command:.3g} and {new.highest_command:.3g}, as it "
        "seemed to in the log. If something only stood in its way, restore its ctrlrange."
        for joint, old, new in zip(arm.joints, own, fit.servos, strict=True)
        if new.lowest_command > old.lowest_command or new.highest_command < old.highest_command
    ]
    servos = {
        joint.name: {
            field: {"before": _finite(getattr(old, field)), "after": _finite(value)}
            | {"identified": field in identified}
            for field, value in asdict(new).items()
        }
        for joint, old, new, identified in zip(arm.joints, own, *fit, strict=True)
    }
    result: dict[str, Any] = {
        **after.result(),
        "before": before.result(),
        "change": summarise({"loss": after.figures["loss"] - before.figures["loss"]}),
        "servos": servos,
        "fitted_on": [motion.name for motion in fitted],
        "warnings": warnings,
        "problems": log.problems,
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))


def split(motions: Sequence[Motion]) -> tuple[list[Motion], list[Motion]]:
    """Every third motion is left out, starting with the second, or the last third of a lone one."""
    if len(motions) > 1:
        held_out = list(motions[1::HOLD_OUT_EVERY])
        return [motion for motion in motions if motion not in held_out], held_out
    (motion,) = motions
    if (count := len(motion.times)) < HOLD_OUT_EVERY * MIN_ROWS:
        raise InvarError(f"{motion.name} has only {count} rows. Record a longer motion.")
    cut = count - count // HOLD_OUT_EVERY
    return [motion.rows(0, cut)], [motion.rows(cut, count)]


def _mjcf(arm: KinematicChain, servos: list[Servo], folder: Path) -> str:
    spec = arm.spec.copy()
    for servo, joint in zip(servos, arm.joints, strict=True):
        servo.set_in_spec(spec, arm.model, joint)
    spec.compile()
    source, folder = Path(arm.spec.modelfiledir).absolute(), folder.absolute()
    # Assets stay where they are. A file that is written beside them can move with them.
    for name in ("meshdir", "texturedir"):
        assets = source / getattr(spec, name)
        near = source.is_relative_to(folder)
        setattr(spec, name, os.path.relpath(assets, folder) if near else str(assets))
    spec.modelfiledir = f"{folder}/"
    return f"<!-- Servos fitted by invar {__version__}. -->\n{spec.to_xml()}"


def _finite(value: float) -> float | None:
    return value + 0.0 if math.isfinite(value) else None  # adding 0.0 turns -0.0 into 0.0
