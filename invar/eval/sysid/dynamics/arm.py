"""An arm in a model: the servo-driven joints between the world and its tool frame."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from invar.errors import InvarError, require_extras, suggest
from invar.sim import mjcf

# Each robot has its folder and its model in Menagerie, and its tool frame.
ROBOTS = {"so101": ("robotstudio_so101", "so101", "gripperframe")}
SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)


class Joint(NamedTuple):
    """A hinge or a slide, and the position actuator that drives it."""

    name: str
    id: int
    actuator: int
    is_hinge: bool
    dof: int  # its index in qvel
    control: int  # its actuator's index in ctrl
    gear: float


@dataclass(frozen=True)
class KinematicChain:
    """A model, its tool frame, and the servo-driven joints that move that frame."""

    name: str
    spec: mujoco.MjSpec
    model: mujoco.MjModel
    tool: str
    joints: list[Joint]  # from the base outwards


def open_arm(robot: str | None, path: Path | None, tool: str | None) -> KinematicChain:
    """Open a Menagerie robot or an MJCF file. With both, `robot` gives only the default tool."""
    if robot is not None and robot not in ROBOTS:
        raise InvarError(
            f"There is no robot '{robot}' to replay. {suggest(robot, ROBOTS)} For any other, give "
            "--mjcf FILE --tool FRAME."
        )
    if robot:
        tool = tool or ROBOTS[robot][2]
    if path:
        spec = mjcf.load_spec(path)
    elif robot:
        require_extras("tasks")
        from invar.sim.robots import menagerie

        spec = menagerie.published(*ROBOTS[robot][:2])
    else:
        raise InvarError(f"Name the arm, with --robot ({', '.join(ROBOTS)}) or --mjcf FILE.")
    name = str(path or robot)
    with mjcf.compiling(name):
        model = spec.compile()
    frames = {frame.name for frame in (*spec.sites, *spec.bodies[1:])} - {""}
    if tool is None or tool not in frames:
        problem = f"has no site or body '{tool}'" if tool else "needs a tool frame"
        raise InvarError(f"{name} {problem}. Name one with --tool. {suggest(tool or '', frames)}")
    body = model.site(tool).bodyid[0] if spec.site(tool) else model.body(tool).id
    return KinematicChain(
        name, spec, model, tool, _servo_joints(model, body, f"'{tool}' in {name}")
    )


def joint_name(model: mujoco.MjModel, joint_id: int) -> str:
    return model.joint(joint_id).name or f"joint {joint_id}"


def _servo_joints(model: mujoco.MjModel, body: int, label: str) -> list[Joint]:
    """The joints between the world and `body`. Passive ones, such as backlash, are left out."""
    ids: list[int] = []
    while body:
        ids = np.flatnonzero(model.jnt_bodyid == body).tolist() + ids
        body = model.body_parentid[body]
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    joints = []
    for joint_id in ids:
        name = joint_name(model, joint_id)
        kind = int(model.jnt_type[joint_id])
        if kind not in SCALAR_JOINTS:
            raise InvarError(f"{label} moves with the free or ball joint '{name}'. Remove it.")
        drivers = np.flatnonzero(on_joints & (model.actuator_trnid[:, 0] == joint_id)).tolist()
        servos = [actuator for actuator in drivers if _is_position_servo(model, actuator)]
        if drivers and not servos:
            raise InvarError(
                f"{label} moves with '{name}', which has no position servo to take commands. "
                "Give it a <position> actuator with your controller's gains."
            )
        if servos:
            is_hinge = kind == mujoco.mjtJoint.mjJNT_HINGE
            dof = model.jnt_dofadr[joint_id]
            control = model.actuator_ctrladr[servos[0]]
            gear = model.actuator_gear[model.actuator_outadr[servos[0]], 0]
            joints.append(Joint(name, joint_id, servos[0], is_hinge, dof, control, gear))
    if not joints:
        raise InvarError(f"No <position> actuator moves {label}. Give --tool a frame on the hand.")
    return joints


def _is_position_servo(model: mujoco.MjModel, actuator: int) -> bool:
    gain = model.actuator_gainprm[actuator, 0]
    return bool(
        model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE
        and model.actuator_dyntype[actuator] != mujoco.mjtDyn.mjDYN_INTEGRATOR
        and gain > 0
        and np.isclose(model.actuator_biasprm[actuator, 1], -gain)
    )
