"""Which of a model's bodies are the robot, which are objects, and which are scenery."""

import mujoco
import numpy as np

from invar.sim.visibility import collides

FURNITURE_RADIUS = 1.0  # m. A body this large, such as a table on a free joint, is not an object.
MIN_ROPE_JOINTS = 8


def body_roles(model: mujoco.MjModel, data: mujoco.MjData) -> list[str]:
    """Each body's role. A driven tree and its base are a robot, and other movers are objects."""
    robot = np.isin(model.body_treeid, _driven_trees(model, data))
    robot[model.jnt_bodyid[rope_joints(model, data)]] = False  # It may hang from the gripper.
    for base in set(model.body_parentid[robot]) - {0}:
        robot[base] = True
    is_mocap = model.body_mocapid[model.body_rootid] >= 0
    # A mocap body that has joints or can touch things is a floating hand. Any other marks a goal.
    acting = np.concatenate([model.jnt_bodyid, model.geom_bodyid[collides(model)]])
    robot |= is_mocap & np.isin(model.body_rootid, model.body_rootid[acting])
    moving = (model.body_treeid >= 0) | is_mocap
    moving[furniture(model)] = False
    return [
        "robot" if is_robot else "object" if moves else "scenery"
        for is_robot, moves in zip(robot, moving, strict=True)
    ]


def furniture(model: mujoco.MjModel) -> np.ndarray:
    """The bodies that are too large to count as objects."""
    return model.geom_bodyid[(model.geom_rbound > FURNITURE_RADIUS) & (model.geom_group < 3)]


def bodies_of(model: mujoco.MjModel, kind: str, index: int) -> np.ndarray:
    """The bodies that carry a site, a tendon, a flex or a skin."""
    if kind == "site":
        return model.site_bodyid[[index]]
    if kind == "skin":
        return model.skin_bonebodyid[model.skin_boneadr[index] :][: model.skin_bonenum[index]]
    if kind == "flex":
        vertices = model.flex_vertbodyid[model.flex_vertadr[index] :][: model.flex_vertnum[index]]
        nodes = model.flex_nodebodyid[model.flex_nodeadr[index] :][: model.flex_nodenum[index]]
        return np.concatenate([vertices[vertices >= 0], nodes])
    path = slice(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index])
    at_sites = model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_SITE
    return model.site_bodyid[model.wrap_objid[path][at_sites]]


def soft_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Whether each body is a point of a flex, with no shape of its own."""
    soft = np.zeros(model.nbody, bool)
    for flex in range(model.nflex):
        soft[bodies_of(model, "flex", flex)] = True
    return soft & (model.body_geomnum == 0)


def rope_joints(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Whether each joint is part of a long chain of joints that nothing drives or limits."""
    kinds = model.jnt_type
    # Without actuators, a long chain of hinges may well be an arm.
    is_hinge = (kinds == mujoco.mjtJoint.mjJNT_HINGE) & (model.nu > 0)
    is_slack = (kinds == mujoco.mjtJoint.mjJNT_BALL) | (is_hinge & (model.jnt_limited == 0))
    is_slack[model.dof_jntid[_actuated_dofs(data)]] = False
    counts = np.bincount(model.jnt_bodyid[is_slack], minlength=model.nbody)
    longest = counts.copy()  # the joints of the longest chain through each body
    for body in range(1, model.nbody):
        longest[body] += longest[model.body_parentid[body]] * (counts[body] > 0)
    for body in reversed(range(1, model.nbody)):
        parent = model.body_parentid[body]
        if counts[parent]:
            longest[parent] = max(longest[parent], longest[body])
    return is_slack & (longest[model.jnt_bodyid] >= MIN_ROPE_JOINTS)


def mocap_welds(model: mujoco.MjModel) -> dict[int, tuple[int, int]]:
    """By equality, each mocap body and the body that it leads."""
    welds = {}
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_WELD) & model.eq_active0):
        ends = np.array([model.eq_obj1id[index], model.eq_obj2id[index]])
        if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
            ends = model.site_bodyid[ends]
        is_mocap = model.body_mocapid[model.body_rootid[ends]] >= 0
        if is_mocap.sum() == 1:
            welds[int(index)] = int(ends[is_mocap][0]), int(ends[~is_mocap][0])
    return welds


def _actuated_dofs(data: mujoco.MjData) -> np.ndarray:
    return data.moment_colind[: data.moment_rownnz.sum()]


def _driven_trees(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The kinematic trees that an actuator moves, or that a mocap body leads."""
    led = model.body_treeid[[body for _, body in mocap_welds(model).values()]]
    trees = np.concatenate([model.dof_treeid[_actuated_dofs(data)], led[led >= 0]])
    if len(trees):
        return trees
    # A model made only for posing has neither.
    is_posed = (model.jnt_type != mujoco.mjtJoint.mjJNT_FREE) & ~rope_joints(model, data)
    jointed = model.jnt_bodyid[is_posed]
    return model.body_treeid[jointed[~soft_bodies(model)[jointed]]]
