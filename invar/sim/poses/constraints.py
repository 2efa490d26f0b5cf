"""Making a pose satisfy a model's equality constraints."""

import mujoco
import numpy as np

from invar.sim import roles
from invar.sim.versions import forward_kinematics

NEWTON_STEPS = 20
MAX_STEP = 0.3  # rad or m
SOLVED = 1e-5
_Eq = mujoco.mjtEq
_CLOSING = (int(_Eq.mjEQ_CONNECT), int(_Eq.mjEQ_WELD), int(_Eq.mjEQ_TENDON))


def couple_joints(model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """Enforce the joint equalities in place, such as that between a gripper's two fingers."""
    for index in np.flatnonzero((model.eq_type == _Eq.mjEQ_JOINT) & model.eq_active0):
        follower = model.eq_obj1id[index]
        leader = model.eq_obj2id[index]
        start, source = model.jnt_qposadr[[follower, leader]]
        moved = qpos[source] - model.qpos0[source] if leader >= 0 else 0
        qpos[start] = model.qpos0[start] + np.polyval(model.eq_data[index, 4::-1], moved)


def close_chains(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Move qpos to a nearby pose in which every linkage is closed, by Gauss-Newton."""
    if not _closing(model).any():
        return
    is_scalar = model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)
    limited = is_scalar & model.jnt_limited.astype(bool)
    columns = model.jnt_qposadr[limited]
    for _ in range(NEWTON_STEPS):
        mujoco.mj_fwdPosition(model, data)
        rows = _rows(model, data)
        if np.abs(data.efc_pos[rows]).max(initial=0) < SOLVED:
            return
        # MuJoCo's Jacobian may be dense or sparse, and its own product reads both.
        jacobian = np.zeros((len(rows), model.nv))
        for row, gradient in zip(rows, jacobian, strict=True):
            mujoco.mj_mulJacTVec(model, data, gradient, np.eye(1, data.nefc, row)[0])
        step = np.linalg.lstsq(jacobian, -data.efc_pos[rows], rcond=1e-4)[0]
        mujoco.mj_integratePos(model, data.qpos, step, MAX_STEP / max(MAX_STEP, abs(step).max()))
        data.qpos[columns] = data.qpos[columns].clip(*model.jnt_range[limited].T)


def gap(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """How far the worst linkage is from closed, after `mj_fwdPosition`."""
    if not _closing(model).any():
        return 0.0
    return float(np.abs(data.efc_pos[_rows(model, data)]).max(initial=0))


def lead_mocaps(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Put each mocap body that leads a body by a weld where that body now is."""
    for mocap, led in roles.mocap_welds(model).values():
        forward_kinematics(model, data)
        index = model.body_mocapid[model.body_rootid[mocap]]
        data.mocap_pos[index] = data.xpos[led]
        data.mocap_quat[index] = data.xquat[led]


def _closing(model: mujoco.MjModel) -> np.ndarray:
    """Whether each equality closes a chain. A weld to a mocap body only leads one."""
    closing = np.isin(model.eq_type, _CLOSING) & model.eq_active0.astype(bool)
    closing[list(roles.mocap_welds(model))] = False
    return closing


def _rows(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The rows of the constraint system that the closing and the joint equalities fill."""
    kept = _closing(model) | (model.eq_type == _Eq.mjEQ_JOINT)
    return np.flatnonzero(kept[data.efc_id[: data.ne]])
