"""From a log's columns and units to an arm's joints, in radians and metres."""

from collections.abc import Sequence

import mujoco
import numpy as np

from invar.dynamics.arm import Arm
from invar.errors import InvarError
from invar.recordings.motions import Log, Motion

UNITS = ("radians", "degrees", "percent")
MOST_RADIANS = 7.0  # a little over a turn
MOST_PERCENT = 101.0
OUTSIDE_RANGE = 0.25  # of a joint's range: farther than any calibration explains


def align(
    log: Log, arm: Arm, units: str | None = None, names: Sequence[str] = ()
) -> tuple[list[Motion], str]:
    """The motions with a column for each of the arm's joints, and the units that they were in."""
    columns = [_columns(motion, arm, names) for motion in log.motions]
    ids = [joint.id for joint in arm.joints]
    is_hinge = np.array([joint.is_hinge for joint in arm.joints])
    positions = np.concatenate(
        [m.position[:, c] for m, c in zip(log.motions, columns, strict=True)]
    )
    units = units or _infer_units(log, np.abs(positions[:, is_hinge]).max(initial=0))
    limited, (low, high) = arm.model.jnt_limited[ids].astype(bool), arm.model.jnt_range[ids].T
    scale, shift = np.where(is_hinge & (units == "degrees"), np.pi / 180, 1), np.zeros(len(ids))
    if units == "percent":
        if not limited.all():
            raise InvarError(f"Percent needs a range on every joint of {arm.name}. Add them.")
        scale, shift = (high - low) / 200, (high + low) / 2
    excess = np.abs(positions * scale + shift - (high + low) / 2) - (high - low) / 2
    if len(bad := np.argwhere(limited & (excess > OUTSIDE_RANGE * (high - low)))):
        row, column = bad[0]
        raise InvarError(
            f"In {log.path}, {arm.joints[column].name} reaches {positions[row, column]:g} {units}, "
            f"far outside the model's {low[column]:.3g} to {high[column]:.3g}. Check --units "
            f"({', '.join(UNITS)}) and --joints, and that zero means the same pose in both."
        )
    return [
        Motion(m.name, m.times, m.command[:, c] * scale + shift, m.position[:, c] * scale + shift)
        for m, c in zip(log.motions, columns, strict=True)
    ], units


def _infer_units(log: Log, largest: float) -> str:
    if largest < MOST_RADIANS:
        return "radians"
    if largest > MOST_PERCENT:
        return "degrees"
    raise InvarError(
        f"The joints in {log.path} reach {largest:.0f}, which may be degrees or a percentage of "
        "their range. Say which: --units degrees, or --units percent for LeRobot's -100 to 100."
    )


def _columns(motion: Motion, arm: Arm, given: Sequence[str]) -> list[int]:
    model, width = arm.model, motion.command.shape[1]
    if given and len(given) != width:
        raise InvarError(
            f"{motion.name} has {width} joints, and --joints names {len(given)}. Name them all, "
            "in order, with any word for one that the model lacks."
        )
    names = list(given) or [name.removesuffix(".pos") for name in motion.joints]
    if not names and width == model.nactuator:
        return [joint.actuator for joint in arm.joints]
    if not names and width == len(arm.joints):
        return list(range(width))
    columns = []
    for joint in arm.joints:
        aliases = {joint.name, f"main_{joint.name}", model.actuator(joint.actuator).name}
        columns += [column for column, name in enumerate(names) if name in aliases][:1]
    if len(columns) < len(arm.joints):
        on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        driven = [model.joint(id_).name for id_ in model.actuator_trnid[on_joints, 0]]
        raise InvarError(
            f"The {width} joints of {motion.name} ({', '.join(names) or 'unnamed'}) do not cover "
            f"those that move '{arm.tool}' ({', '.join(joint.name for joint in arm.joints)}). Name "
            f"its columns in order with --joints. The choices are: {','.join(driven)}."
        )
    return columns
