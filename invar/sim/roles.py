"""Which of a model's bodies are the robot, which are objects, and which are scenery."""

import mujoco
import numpy as np

from invar.sim.visibility import collides

FURNITURE_RADIUS = 1.0  # m. A body this large, such as a table on a free joint, is not an object.


def body_roles(model: mujoco.MjModel, data: mujoco.MjData) -> list[str]:
    """Each body's role. A driven tree and its base are a robot, and other movers are objects."""
    robot = np.isin(model.body_treeid, _driven_trees(model, data))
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


def _driven_trees(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The kinematic trees that an actuator moves, or that are welded to a mocap body."""
    actuated = model.dof_treeid[data.moment_colind[: data.moment_rownnz.sum()]]
    is_weld = (model.eq_type == mujoco.mjtEq.mjEQ_WELD) & model.eq_active0.astype(bool)
    ends = np.stack([model.eq_obj1id, model.eq_obj2id], axis=1)[is_weld]
    at_sites = model.eq_objtype[is_weld] == mujoco.mjtObj.mjOBJ_SITE
    ends[at_sites] = model.site_bodyid[ends[at_sites]]
    led = model.body_treeid[ends[(model.body_mocapid[model.body_rootid[ends]] >= 0).any(axis=1)]]
    trees = np.concatenate([actuated, led[led >= 0]])
    if len(trees):
        return trees
    # A model made only for posing has neither.
    jointed = model.jnt_bodyid[model.jnt_type != mujoco.mjtJoint.mjJNT_FREE]
    return model.body_treeid[jointed[~soft_bodies(model)[jointed]]]
