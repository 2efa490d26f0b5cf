"""Matching a log's columns to an arm's joints, and converting them to radians and metres."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.data.real.joint_logs import Motion, MotionLog
from invar.errors import InvarError
from invar.eval.sysid.dynamics.arm import KinematicChain, joint_name

UNITS = ("radians", "degrees", "percent")
MAX_RADIANS = 7.0  # a little over a turn
MAX_PERCENT = 101.0
MAX_TRACKING_ERROR = 0.1  # rad
MAX_OVERSHOOT = 0.25  # of a joint's range: farther than any calibration explains


def align(
    log: MotionLog, arm: KinematicChain, units: str | None = None, names: Sequence[str] = ()
) -> tuple[list[Motion], str]:
    """The motions in SI units with a column for each of the arm's joints, and the log's units."""
    motions = []
    for motion in log.motions:
        columns = _match_columns(motion, arm, names)
        command = motion.command[:, columns]
        motions.append(replace(motion, command=command, position=motion.position[:, columns]))
    positions = np.concatenate([motion.position for motion in motions])
    ids = [joint.id for joint in arm.joints]
    scale, shift, units = si_conversion(log.path, positions, arm.model, ids, units)
    is_hinge = np.array([joint.is_hinge for joint in arm.joints])
    converted = []
    for motion in motions:
        _check_units(motion, scale, is_hinge, units)
        command = motion.command * scale + shift
        converted.append(replace(motion, command=command, position=motion.position * scale + shift))
    return converted, units


def si_conversion(
    path: Path, positions: np.ndarray, model: mujoco.MjModel, ids: list[int], units: str | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """The scale and the shift that take the positions of joints `ids` to SI, and their units.

    Units that are not given are inferred. Positions far outside the joints' ranges are refused.
    """
    is_hinge = model.jnt_type[ids] == mujoco.mjtJoint.mjJNT_HINGE
    units = units or _infer_units(path, np.abs(positions[:, is_hinge]).max(initial=0))
    limited = model.jnt_limited[ids].astype(bool)
    low, high = model.jnt_range[ids].T
    scale = np.where(is_hinge & (units == "degrees"), np.pi / 180, 1)
    shift = np.zeros(len(ids))
    if units == "percent":
        if not limited.all():
            raise InvarError("--units percent needs a range on every joint of the model. Add them.")
        scale = (high - low) / 200
        shift = (high + low) / 2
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


def warn_if_radians(name: str, hinge_positions: np.ndarray, units: str) -> None:
    """Warn of angles so small that they are probably in radians, although `units` says not."""
    largest = np.abs(hinge_positions).max(initial=0)
    if units != "radians" and 0 < largest < MAX_RADIANS:
        console.print(f"Warning: {name} stays within {largest:.2g} {units}. Is it in radians?")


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
    warn_if_radians(motion.name, motion.position[:, is_hinge], units)


def _infer_units(path: Path, largest: float) -> str:
    if largest < MAX_RADIANS:
        return "radians"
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
    columns = []
    for joint in arm.joints:
        aliases = {joint.name, f"main_{joint.name}", model.actuator(joint.actuator).name}
        columns += [column for column, name in enumerate(names) if name in aliases][:1]
    if len(columns) < len(arm.joints):
        on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        driven = [model.joint(joint_id).name for joint_id in model.actuator_trnid[on_joints, 0]]
        raise InvarError(
            f"The {width} joints of {motion.name} ({', '.join(names) or 'unnamed'}) do not cover "
            f"those that move '{arm.tool}' ({', '.join(joint.name for joint in arm.joints)}). Name "
            f"its columns in order with --joints. The choices are: {','.join(driven)}."
        )
    return columns
