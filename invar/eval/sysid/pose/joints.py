"""Converting a joint log, in its own columns and units, to a model's qpos."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.data.real.columns import (
    ANGLES,
    LENGTHS,
    in_numbered_order,
    is_position,
    match_names,
    qpos_names,
    stated_unit,
)
from invar.data.real.states import JointLog
from invar.errors import InvarError
from invar.eval.sysid.dynamics.align import check_not_radians, si_conversion
from invar.eval.sysid.dynamics.arm import SCALAR_JOINTS
from invar.sim import mjcf


@dataclass(frozen=True, eq=False)
class JointStates:
    """`qpos` (rows, nq), and whether the log determines each joint. The others stay at rest."""

    qpos: np.ndarray
    is_known: np.ndarray


def to_states(
    log: JointLog, model: mujoco.MjModel, joints: Sequence[str] = (), units: str | None = None
) -> JointStates:
    """Convert the log to qpos. `joints` names its columns, in place of its own names."""
    width = log.values.shape[1]
    if joints and len(joints) != width:
        raise InvarError(
            f"{log.path} has {width} columns of positions, and --joints names {len(joints)}. Name "
            "them all, in order, with any word for one that the model lacks."
        )
    found = match_names(joints, qpos_names(model)) if joints else log.qpos_columns(model)[0]
    found = found or _by_order(log, model, joints)
    qpos = np.tile(mjcf.rest_state(model).qpos, (len(log.values), 1))
    # Only a free joint's position can state a unit here. Hinges and slides are converted below.
    units_stated = [stated_unit(_name(log, column), LENGTHS) or 1 for column in found.values()]
    qpos[:, list(found)] = log.values[:, list(found.values())] * units_stated
    starts = model.jnt_qposadr.tolist()
    columns = {i: found[starts[i]] for i in _scalar_joints(model) if starts[i] in found}
    if columns:
        qpos[:, model.jnt_qposadr[list(columns)]] = _in_si_units(log, model, columns, units)
    entries = np.split(np.isin(np.arange(model.nq), list(found)), starts[1:])
    is_known = np.array([entry.all() for entry in entries])
    _follow_equalities(model, qpos, is_known)
    _check_chain_is_known(log, model, is_known)
    if problem := next(mjcf.implausible(model, qpos), None):
        raise InvarError(f"In the states from {log.path}, {problem}.")
    return JointStates(qpos, is_known)


def _scalar_joints(model: mujoco.MjModel) -> list[int]:
    return [joint for joint, kind in enumerate(model.jnt_type.tolist()) if kind in SCALAR_JOINTS]


def _driven_joints(model: mujoco.MjModel) -> dict[int, int]:
    """The hinge or slide of each actuator that drives one."""
    scalar = _scalar_joints(model)
    on_joints = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT).tolist()
    driven = {actuator: int(model.actuator_trnid[actuator, 0]) for actuator in on_joints}
    return {actuator: joint for actuator, joint in driven.items() if joint in scalar}


def _name(log: JointLog, column: int) -> str:
    return log.names[column] if log.names else ""


def _by_order(log: JointLog, model: mujoco.MjModel, joints: Sequence[str]) -> dict[int, int]:
    """Match unnamed or numbered columns to the actuators, or else to the hinges and slides."""
    kept = [column for column in range(log.values.shape[1]) if is_position(_name(log, column))]
    kept = [kept[index] for index in in_numbered_order([_name(log, column) for column in kept])]
    width = len(kept)
    is_numbered = all(re.search(r"\d|^$|gripper", _name(log, column)) for column in kept)
    scalar = _scalar_joints(model)
    for order in (list(_driven_joints(model).values()), scalar):
        if len(set(order)) == len(order) == width and is_numbered and not joints:
            names = ", ".join(model.joint(joint).name or "unnamed" for joint in order)
            console.print(f"Taking the columns of {log.path} as {names}. --joints names others.")
            return dict(zip(model.jnt_qposadr[order].tolist(), kept, strict=True))
    raise InvarError(
        f"The columns of {log.path} ({', '.join(joints or log.names) or f'{width} unnamed'}) name "
        f"no joint of the scene, whose qpos is {model.nq} wide. Name them in order with --joints. "
        f"The choices are: {','.join(model.joint(joint).name for joint in scalar)}."
    )


def _in_si_units(
    log: JointLog, model: mujoco.MjModel, columns: dict[int, int], units: str | None
) -> np.ndarray:
    values = log.values[:, list(columns.values())]
    ids = list(columns)
    # LeRobot logs a gripper from 0 to 100, whatever the units of the other joints.
    names = [_name(log, column) for column in columns.values()]
    is_opening = np.array(["gripper" in name for name in names]) & log.is_lerobot
    is_opening &= model.jnt_limited[ids].astype(bool)
    is_hinge = model.jnt_type[ids] == mjcf.Joint.mjJNT_HINGE
    kinds = [ANGLES if hinge else LENGTHS for hinge in is_hinge]
    stated = np.array([unit or 0 for unit in map(stated_unit, names, kinds)])
    others = np.where(is_opening, 0, values * np.where(stated, stated, 1))
    scale, shift, units = si_conversion(log.path, others, model, ids, units, stated > 0)
    check_not_radians(str(log.path), others[:, is_hinge & (stated == 0)], units, is_inferred=False)
    low, high = model.jnt_range[ids].T
    openings = values if units == "radians" else low + (high - low) * values / 100
    return np.where(is_opening, openings, others * scale + shift)


def _check_chain_is_known(log: JointLog, model: mujoco.MjModel, is_known: np.ndarray) -> None:
    """Refuse a log that leaves out a driven joint which carries one that it has."""
    carriers = set()
    for body in model.jnt_bodyid[is_known].tolist():
        while body := int(model.body_parentid[body]):
            carriers.add(body)
    for joint in _driven_joints(model).values():
        if model.jnt_bodyid[joint] in carriers and not is_known[joint]:
            raise InvarError(
                f"{log.path} has no column for '{model.joint(joint).name}', which carries joints "
                "that it has. Add one, even if it is constant, or name the columns with --joints."
            )


def _follow_equalities(model: mujoco.MjModel, qpos: np.ndarray, is_known: np.ndarray) -> None:
    """Fill in each joint that an equality ties to a known one, such as a second finger."""
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0):
        follower = model.eq_obj1id[index]
        leader = model.eq_obj2id[index]
        if leader < 0 or is_known[leader] == is_known[follower]:
            continue
        coefficients = model.eq_data[index, :5]
        addresses = model.jnt_qposadr[[follower, leader]]
        travel = qpos[:, addresses] - model.qpos0[addresses]
        if is_known[leader]:
            travel[:, 0] = np.polyval(coefficients[::-1], travel[:, 1])
        elif coefficients[1] and not coefficients[2:].any():
            travel[:, 1] = (travel[:, 0] - coefficients[0]) / coefficients[1]
        else:
            continue
        qpos[:, addresses] = travel + model.qpos0[addresses]
        is_known[[follower, leader]] = True
