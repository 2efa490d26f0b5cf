"""Matching a log's columns to an arm's joints, and converting them to radians and meters."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.data.real.columns import match_names
from invar.data.real.joint_logs import Motion, MotionLog
from invar.data.real.states import MAX_RADIANS
from invar.errors import InvarError
from invar.eval.sysid.dynamics.arm import KinematicChain, joint_name

UNITS = ("radians", "degrees", "percent")
MAX_PERCENT = 101.0
MAX_TRACKING_ERROR = 0.1  # rad
MAX_SPEED = 50.0  # rad/s, which no arm keeps up
MAX_OVERSHOOT = 0.25  # of a joint's range: farther than any calibration explains


def align(
    log: MotionLog, arm: KinematicChain, units: str | None = None, names: Sequence[str] = ()
) -> tuple[list[Motion], str]:
    """The motions in SI units with a column for each of the arm's joints, and the log's units."""
    motions = []
    for motion in log.motions:
        columns = _match_columns(motion, arm, names)
        stated = tuple(bool(motion.in_si) and motion.in_si[column] for column in columns)
        command = motion.command[:, columns]
        position = motion.position[:, columns]
        motions.append(replace(motion, command=command, position=position, in_si=stated))
    if len({motion.in_si for motion in motions}) > 1:
        raise InvarError(f"Only some files of {log.path} state their units. State them in all.")
    in_si = np.array(motions[0].in_si)
    positions = np.concatenate([motion.position for motion in motions])
    ids = [joint.id for joint in arm.joints]
    is_inferred = units is None
    scale, shift, units = si_conversion(log.path, positions, arm.model, ids, units, in_si)
    is_hinge = np.array([joint.is_hinge for joint in arm.joints])
    converted = []
    for motion in motions:
        _check_units(motion, scale, is_hinge, units)
        check_not_radians(motion.name, motion.position[:, is_hinge & ~in_si], units, is_inferred)
        command = motion.command * scale + shift
        converted.append(replace(motion, command=command, position=motion.position * scale + shift))
    return converted, units


def si_conversion(
    path: Path,
    positions: np.ndarray,
    model: mujoco.MjModel,
    ids: list[int],
    units: str | None,
    in_si: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, str]:
    """The scale and the shift that take the positions of joints `ids` to SI, and their units.

    The joints `in_si` need neither. Units that are not given are inferred. Positions far outside
    the joints' ranges are refused.
    """
    is_hinge = (model.jnt_type[ids] == mujoco.mjtJoint.mjJNT_HINGE) & ~in_si
    limited = model.jnt_limited[ids].astype(bool)
    # A joint with no limits may turn many times, so those with limits decide, if they move.
    telling = is_hinge & limited & (np.ptp(positions, axis=0) > 0)
    largest = np.abs(positions[:, telling if telling.any() else is_hinge]).max(initial=0)
    units = units or _infer_units(path, largest, is_bounded=telling.any())
    low, high = model.jnt_range[ids].T
    scale = np.where(is_hinge & (units == "degrees"), np.pi / 180, 1)
    shift = np.zeros(len(ids))
    if units == "percent":
        if not limited.all():
            raise InvarError("--units percent needs a range on every joint of the model. Add them.")
        scale = np.where(in_si, 1, (high - low) / 200)
        shift = np.where(in_si, 0, (high + low) / 2)
    overshoot = np.abs(positions * scale + shift - (high + low) / 2) - (high - low) / 2
    is_outside = limited & (overshoot > MAX_OVERSHOOT * (high - low))
    if is_outside.any():
        row, column = np.argwhere(is_outside)[0]
        raise InvarError(
            f"In {path}, {joint_name(model, ids[column])} reaches {positions[row, column]:g} "
            f"{units}, far outside the model's {low[column]:.3g} to {high[column]:.3g} (SI). Check "
            f"--units ({', '.join(UNITS)}) and --joints, and that zero means the same pose in both."
        )
    return scale, shift, units


def check_not_radians(name: str, angles: np.ndarray, units: str, is_inferred: bool) -> None:
    """Catch angles that may be radians, although `units` says not. --units has the last word."""
    largest = np.abs(angles).max(initial=0)
    if units != "radians" and 0 < largest < MAX_RADIANS:
        doubt = f"{name} stays within {largest:.2g} {units}, so it may be in radians."
        if is_inferred:
            raise InvarError(f"{doubt} Save every motion in one unit, and give --units.")
        console.print(f"Warning: {doubt}")


def _check_units(motion: Motion, scale: np.ndarray, is_hinge: np.ndarray, units: str) -> None:
    """Catch commands in other units than the positions, and a file in others than the rest."""
    sent = np.abs(motion.command[:, is_hinge]).max(initial=0)
    reached = np.abs(motion.position[:, is_hinge]).max(initial=0)
    errors = np.median(np.abs(motion.command - motion.position) * scale, axis=0)[is_hinge]
    if errors.max(initial=0) > MAX_TRACKING_ERROR and max(sent, reached) > 10 * min(sent, reached):
        raise InvarError(
            f"In {motion.name}, commands reach {sent:.3g} and positions {reached:.3g}. Save both "
            "in the same units, and check that the motors were on."
        )
    travel = np.abs(np.diff(motion.position * scale, axis=0)).sum(axis=0)[is_hinge]
    if (speed := travel.max(initial=0) / motion.times[-1]) > MAX_SPEED:
        raise InvarError(
            f"In {motion.name}, a joint would turn at {speed:.0f} rad/s on average. Check that it "
            f"is in {units}, and the unit of its times."
        )


def _infer_units(path: Path, largest: float, is_bounded: bool) -> str:
    if largest < MAX_RADIANS:
        return "radians"
    if not is_bounded:
        raise InvarError(
            f"The joints in {path} reach {largest:.0f}, and the model has no limits that show "
            "their unit. Give --units degrees or --units radians."
        )
    if largest > MAX_PERCENT:
        return "degrees"
    raise InvarError(
        f"The joints in {path} reach {largest:.0f}, which may be degrees or a percentage of "
        "their range. Say which: --units degrees, or --units percent for LeRobot's -100 to 100."
    )


def _match_columns(motion: Motion, arm: KinematicChain, given: Sequence[str]) -> list[int]:
    """The motion's column for each joint. `given` replaces the log's own column names."""
    model = arm.model
    width = motion.command.shape[1]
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
    # Every joint competes for the names, so that "wrist_roll" is not taken for "wrist".
    known = {model.actuator(joint.actuator).name: joint.id for joint in arm.joints}
    found = match_names(names, known | {model.joint(i).name: i for i in range(model.njnt)})
    columns = [found[joint.id] for joint in arm.joints if joint.id in found]
    if len(columns) < len(arm.joints):
        on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        driven = [model.joint(joint_id).name for joint_id in model.actuator_trnid[on_joints, 0]]
        raise InvarError(
            f"The {width} joints of {motion.name} ({', '.join(names) or 'unnamed'}) do not cover "
            f"those that move '{arm.tool}' ({', '.join(joint.name for joint in arm.joints)}). Name "
            f"its columns in order with --joints. The choices are: {','.join(driven)}."
        )
    return columns
