"""From a log's columns and units to an arm's joints, in radians and metres."""

from collections.abc import Sequence

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.data.real.joint_logs import Motion, MotionLog
from invar.errors import InvarError
from invar.eval.sysid.dynamics.arm import KinematicChain

UNITS = ("radians", "degrees", "percent")
MOST_RADIANS = 7.0  # a little over a turn
MOST_PERCENT = 101.0
FOLLOWS_WITHIN = 0.1  # rad
OUTSIDE_RANGE = 0.25  # of a joint's range: farther than any calibration explains


def align(
    log: MotionLog, arm: KinematicChain, units: str | None = None, names: Sequence[str] = ()
) -> tuple[list[Motion], str]:
    """The motions with a column for each of the arm's joints, and the units that they were in."""
    columns = [_columns(motion, arm, names) for motion in log.motions]
    ids = [joint.id for joint in arm.joints]
    is_hinge = np.array([joint.is_hinge for joint in arm.joints])
    chosen = [
        Motion(m.name, m.times, m.command[:, c], m.position[:, c])
        for m, c in zip(log.motions, columns, strict=True)
    ]
    positions = np.concatenate([motion.position for motion in chosen])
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
            f"far outside the model's {low[column]:.3g} to {high[column]:.3g} (SI). Check --units "
            f"({', '.join(UNITS)}) and --joints, and that zero means the same pose in both."
        )
    for motion in chosen:
        _check_units(motion, scale, is_hinge, units)
    return [
        Motion(m.name, m.times, m.command * scale + shift, m.position * scale + shift)
        for m in chosen
    ], units


def _check_units(motion: Motion, scale: np.ndarray, is_hinge: np.ndarray, units: str) -> None:
    """Commands may be in other units than positions, and one file in others than the rest."""
    sent, reached = (
        np.abs(x[:, is_hinge]).max(initial=0) for x in (motion.command, motion.position)
    )
    miss = np.median(np.abs(motion.command - motion.position) * scale, axis=0)[is_hinge]
    if miss.max(initial=0) > FOLLOWS_WITHIN and max(sent, reached) > 10 * min(sent, reached):
        raise InvarError(
            f"In {motion.name}, commands reach {sent:.3g} and positions {reached:.3g}. Save both "
            "in the same units, and check that the motors were on."
        )
    if units != "radians" and 0 < reached < MOST_RADIANS:
        console.print(
            f"Warning: {motion.name} stays within {reached:.2g} {units}. Is it in radians?"
        )


def _infer_units(log: MotionLog, largest: float) -> str:
    if largest < MOST_RADIANS:
        return "radians"
    if largest > MOST_PERCENT:
        return "degrees"
    raise InvarError(
        f"The joints in {log.path} reach {largest:.0f}, which may be degrees or a percentage of "
        "their range. Say which: --units degrees, or --units percent for LeRobot's -100 to 100."
    )


def _columns(motion: Motion, arm: KinematicChain, given: Sequence[str]) -> list[int]:
    model, width = arm.model, motion.command.shape[1]
    if given and len(given) != width:
        raise InvarError(
            f"{motion.name} has {width} joints, and --joints names {len(given)}. Name them all, "
            "in order, with any word for one that the model lacks."
        )
    names = list(given or motion.joints)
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
