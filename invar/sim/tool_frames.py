"""The points of a scene whose position a policy must see: its tools, or else its objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.scene import Scene


@dataclass(frozen=True)
class ToolFrame:
    """A site or a body of the model."""

    name: str
    id: int
    is_site: bool

    def position(self, data: mujoco.MjData) -> np.ndarray:
        return (data.site_xpos if self.is_site else data.xpos)[self.id].copy()


def find_tools(scene: Scene, names: Sequence[str] = ()) -> list[ToolFrame]:
    """The named tools. By default, the end of each arm, or every object if there is no robot."""
    model = scene.model
    if names:
        return [_named(model, name) for name in names]
    bodies = _arm_ends(scene)
    if not bodies:
        is_object = np.array(scene.body_roles) == "object"
        bodies = np.flatnonzero(is_object & (model.body_jntnum > 0)).tolist()
    return [ToolFrame(model.body(body).name or f"body {body}", body, False) for body in bodies]


def joints_to_tool(scene: Scene) -> dict[int, int]:
    """By mask id, how many joints lie between each part of a robot and the end of its arm.

    The hand, and all that is fixed to it, is at 0. Fingers are at -1.
    """
    model = scene.model
    links = model.body_weldid  # Bodies with no joint between them are one link.
    hands = {int(links[body]) for body in _arm_ends(scene)}
    by_link: dict[int, int] = {}
    for link in hands:
        joints = 0
        while joints < by_link.get(link, model.nbody):
            by_link[link] = joints
            link = int(links[model.body_parentid[link]])
            joints += 1
    for link in np.unique(links).tolist():
        parent = int(links[model.body_parentid[link]])
        if link not in by_link and parent in by_link:
            is_finger = parent in hands or by_link[parent] < 0
            by_link[link] = -1 if is_finger else by_link[parent]
    return {
        int(scene.geom_part[geom]): by_link[link]
        for geom in scene.geoms("robot")
        if (link := int(links[model.geom_bodyid[geom]])) in by_link
    }


def untracked_objects(scene: Scene, states: np.ndarray) -> list[int]:
    """The bodies of objects whose state never changes at all, as a measured one's would."""
    model = scene.model
    changes = np.ptp(states, axis=0) > 0
    joint_changes = np.logical_or.reduceat(changes, model.jnt_qposadr)
    moving_trees = model.body_treeid[model.jnt_bodyid[joint_changes]]
    is_object = np.array(scene.body_roles) == "object"
    return np.flatnonzero(is_object & ~np.isin(model.body_treeid, moving_trees)).tolist()


def _named(model: mujoco.MjModel, name: str) -> ToolFrame:
    sites = [model.site(index).name for index in range(model.nsite)]
    bodies = [model.body(index).name for index in range(model.nbody)]
    if name in sites:
        return ToolFrame(name, sites.index(name), True)
    if name in bodies:
        return ToolFrame(name, bodies.index(name), False)
    choices = {*sites, *bodies} - {"", "world"}
    raise InvarError(f"The scene has no site or body '{name}'. {suggest(name, choices)}")


def _arm_ends(scene: Scene) -> list[int]:
    """Follow each chain of joints until it ends, or forks into branches no longer than fingers."""
    model = scene.model
    children: list[list[int]] = [[] for _ in range(model.nbody)]
    joints_below = np.zeros(model.nbody, int)  # on the longest path from a body to a leaf
    for body in reversed(range(1, model.nbody)):
        joints_below[body] += model.body_jntnum[body] > 0
        parent = model.body_parentid[body]
        if joints_below[body]:
            children[parent].insert(0, body)
            joints_below[parent] = max(joints_below[parent], joints_below[body])

    def ends(body: int, joints_above: int) -> list[int]:
        joints_above += model.body_jntnum[body] > 0
        # A branch is a limb if it is the only one, or is longer than the chain that carries it.
        limbs = [
            child
            for child in children[body]
            if len(children[body]) == 1 or joints_below[child] > joints_above
        ]
        return [end for limb in limbs for end in ends(limb, joints_above)] or [body]

    all_ends = [end for root in children[0] for end in ends(root, 0)]
    return [body for body in all_ends if scene.body_roles[body] == "robot"]
