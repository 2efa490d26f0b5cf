"""Converting a joint log, in its own columns and units, to a model's qpos."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from invar._utils.progress import console
from invar.errors import InvarError
from invar.eval.sysid.dynamics.align import si_conversion, warn_if_radians
from invar.eval.sysid.dynamics.arm import SCALAR_JOINTS
from invar.eval.sysid.pose.logs import JointLog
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
    columns = _by_name(model, joints or log.names)
    in_place = all(model.jnt_qposadr[joint] == column for joint, column in columns.items())
    is_qpos = width == model.nq and in_place and not joints
    if is_qpos:
        qpos = log.values.copy()
        columns = {joint: int(model.jnt_qposadr[joint]) for joint in _scalar_joints(model)}
    else:
        qpos = np.tile(mjcf.rest_state(model).qpos, (len(log.values), 1))
        columns = columns or _by_order(log, model, joints)
    if columns:
        qpos[:, model.jnt_qposadr[list(columns)]] = _in_si_units(log, model, columns, units)
    is_known = np.isin(np.arange(model.njnt), list(columns)) | is_qpos
    _follow_equalities(model, qpos, is_known)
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


def _by_name(model: mujoco.MjModel, names: Sequence[str]) -> dict[int, int]:
    """The column of each joint that `names` mention, by its own name or by its actuator's."""
    known = {model.actuator(i).name: joint for i, joint in _driven_joints(model).items()}
    known |= {model.joint(joint).name: joint for joint in _scalar_joints(model)}
    known.pop("", None)
    folded = {name.casefold(): joint for name, joint in known.items()}
    columns: dict[int, int] = {}
    for column, name in enumerate(names):
        plain = name.casefold().removesuffix(".pos").removeprefix("main_")  # LeRobot adds these.
        joint = known.get(name, folded.get(plain))
        if joint in columns:
            raise InvarError(f"Two columns are named for the joint '{name}'. Keep one.")
        if joint is not None:
            columns[joint] = column
    return columns


def _by_order(log: JointLog, model: mujoco.MjModel, joints: Sequence[str]) -> dict[int, int]:
    """Match unnamed columns in order: to the actuators, or else to the hinges and slides."""
    width = log.values.shape[1]
    scalar = _scalar_joints(model)
    for order in (list(_driven_joints(model).values()), scalar):
        if len(set(order)) == len(order) == width and not joints:
            names = ", ".join(model.joint(joint).name or "unnamed" for joint in order)
            console.print(f"Taking the columns of {log.path} as {names}. --joints names others.")
            return {joint: column for column, joint in enumerate(order)}
    raise InvarError(
        f"The {width} columns of {log.path} ({', '.join(joints or log.names) or 'unnamed'}) name "
        f"no joint of the scene, whose qpos is {model.nq} wide. Name them in order with --joints. "
        f"The choices are: {','.join(model.joint(joint).name for joint in scalar)}."
    )


def _in_si_units(
    log: JointLog, model: mujoco.MjModel, columns: dict[int, int], units: str | None
) -> np.ndarray:
    values = log.values[:, list(columns.values())]
    ids = list(columns)
    # LeRobot logs a gripper from 0 to 100, whatever the units of the other joints.
    names = [log.names[column] if log.names else "" for column in columns.values()]
    is_opening = np.array(["gripper" in name for name in names]) & log.is_lerobot
    is_opening &= model.jnt_limited[ids].astype(bool)
    others = np.where(is_opening, 0, values)
    scale, shift, units = si_conversion(log.path, others, model, ids, units)
    warn_if_radians(str(log.path), others[:, model.jnt_type[ids] == mjcf.Joint.mjJNT_HINGE], units)
    low, high = model.jnt_range[ids].T
    openings = values if units == "radians" else low + (high - low) * values / 100
    return np.where(is_opening, openings, others * scale + shift)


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
