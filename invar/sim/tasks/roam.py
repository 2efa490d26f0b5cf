"""Free motion in joint space, which shows an arm in poses that no task at a table reaches."""

import copy
from functools import cache

import mujoco
import numpy as np

from invar.sim.robots import Robot
from invar.sim.robots.control import IKController, Motion

# How far each joint may go from its angle at rest (rad). The last three are the wrist.
BASE_SPAN = 1.3
LIMB_SPAN = 1.5
WRIST_SPAN = np.pi
# The tool's goal stays within this box over the table (m), where cameras can see it.
LOW = np.array([-0.55, -0.55, 0.06])
HIGH = np.array([0.3, 0.55, 0.85])
TABLE_GAP = 0.03  # m
CHECK_STEP = 0.12  # rad between the poses that are checked along a path
TRIES = 200
STOPS = 3


class FreeSpace:
    """Which poses of a robot's arm touch neither the robot itself nor the table."""

    def __init__(self, robot: Robot, index: int) -> None:
        arm = robot.arms[index]
        self.model = model = copy.copy(robot.model)
        # In a scene, the robot passes through itself.
        model.geom_conaffinity[:] |= model.geom_contype
        model.body_conaffinity[:] |= model.body_contype
        self.data = mujoco.MjData(model)
        self.tool = arm.tool
        joints = [model.joint(name).id for name in arm.home]
        self.addresses = model.jnt_qposadr[joints]
        self.home = np.array(list(arm.home.values()))
        spans = np.array([BASE_SPAN, *[LIMB_SPAN] * (len(joints) - 4), *[WRIST_SPAN] * 3])
        self.lowest = np.maximum(self.home - spans, model.jnt_range[joints, 0])
        self.highest = np.minimum(self.home + spans, model.jnt_range[joints, 1])
        # The links up to the shoulder stay just over the table, whatever the pose.
        self.limbs = (model.geom_contype > 0) & (model.geom_bodyid >= model.jnt_bodyid[joints[2]])
        self._pose(self.home)
        self.neighbors = self._touching()  # The hulls of these overlap by design.

    def sample(self, rng: np.random.Generator, start: np.ndarray) -> np.ndarray:
        """Angles that can be reached in a straight line from `start`, and lead to rest likewise."""
        for goal in rng.uniform(self.lowest, self.highest, (TRIES, len(start))):
            self._pose(goal)
            tool = self.data.site(self.tool).xpos
            in_view = ((tool > LOW) & (tool < HIGH)).all()
            if in_view and self.is_clear(goal, start) and self.is_clear(goal, self.home):
                return goal
        return self.home

    def is_clear(self, start: np.ndarray, end: np.ndarray) -> bool:
        for angles in np.linspace(start, end, int(np.abs(end - start).max() / CHECK_STEP) + 2):
            self._pose(angles)
            if self._bottom() < TABLE_GAP or not self._touching() <= self.neighbors:
                return False
        return True

    def _pose(self, angles: np.ndarray) -> None:
        self.data.qpos[self.addresses] = angles
        mujoco.mj_kinematics(self.model, self.data)

    def _touching(self) -> set[tuple[int, ...]]:
        mujoco.mj_collision(self.model, self.data)
        links = self.model.body_weldid[self.model.geom_bodyid[self.data.contact.geom]]
        return {tuple(sorted(pair)) for pair in links.tolist()}

    def _bottom(self) -> float:
        """The height of the lowest corner of the boxes around the limbs (m)."""
        centers, halves = np.hsplit(self.model.geom_aabb[self.limbs], 2)
        up = self.data.geom_xmat[self.limbs, 6:]  # in each geom's own frame
        heights = self.data.geom_xpos[self.limbs, 2] + (up * centers - abs(up) * halves).sum(axis=1)
        return float(heights.min())


free_space = cache(FreeSpace)


def roam(rng: np.random.Generator, arm: IKController) -> Motion:
    """Go through a few random poses, and come back to rest, from where IK behaves well."""
    space = free_space(arm.robot, arm.index)
    yield from arm.move_joints(space.home)
    for _ in range(STOPS):
        yield from arm.hand(str(rng.choice(list(arm.arm.hand_poses))), 0.2)
        yield from arm.move_joints(space.sample(rng, arm.angles))
    yield from arm.move_joints(space.home)
