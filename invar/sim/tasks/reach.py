"""Which arm works where, and how its hand is turned there."""

from functools import cache
from itertools import combinations

import mink
import mujoco
import numpy as np

from invar.sim.robots import Robot
from invar.sim.robots.control import Controllers, IKController
from invar.sim.tasks.tabletop import Tabletop

CLEAR_HEIGHT = 0.2  # m, with objects of the usual size
SIDE_WIDTH = 0.7  # of the workspace, from its middle outwards, for each of two arms
# A move turns the short way round, so past half a turn it would wind the wrist into its limit.
# With this, a grasp is always less than half a turn from any yaw within 1 rad of the heading.
MAX_SWING = 0.5


@cache
def shoulders(robot: Robot) -> np.ndarray:
    """Where each arm's first joint is, (arms, 2) in m."""
    data = mujoco.MjData(robot.model)
    mujoco.mj_kinematics(robot.model, data)
    return np.array([data.joint(next(iter(arm.home))).xanchor[:2] for arm in robot.arms])


def side(robot: Robot, index: int) -> tuple[np.ndarray, np.ndarray]:
    """The center and half sides (m) of the area that one arm works in."""
    outwards = np.sign((shoulders(robot)[index] - shoulders(robot).mean(axis=0)).round(2))
    half = np.where(outwards, SIDE_WIDTH, 1) * robot.workspace
    return outwards * half, half


def spread(table: Tabletop, *radii: float) -> np.ndarray:
    """Reserve circles that do not overlap, all on one arm's side. Returns their centers."""
    robot = table.robot
    center, half = side(robot, int(table.rng.integers(len(robot.arms))))
    sizes = robot.object_scale * np.array(radii)
    while True:
        places = table.rng.uniform(center - half, center + half, (len(sizes), 2))
        circles = list(zip(places, sizes, strict=True))
        if all(np.linalg.norm(a - b) > r + s for (a, r), (b, s) in combinations(circles, 2)):
            return np.array([table.reserve(*circle) for circle in circles])


def nearest(arms: Controllers, point: np.ndarray) -> IKController:
    """The arm whose shoulder is nearest to `point`."""
    return arms[np.linalg.norm(shoulders(arms[0].robot) - point[:2], axis=1).argmin()]


def above(robot: Robot, point: np.ndarray) -> np.ndarray:
    """The point over `point` at which a hand clears the objects."""
    return np.append(point[:2], CLEAR_HEIGHT * robot.object_scale)


def across(arm: IKController, point: np.ndarray, yaw: float, period: float = np.pi) -> mink.SO3:
    """The downward rotation that closes the fingers across a line at `yaw` (rad).

    Yaws a `period` apart are equivalent. This picks the one that turns the wrist least, once the
    arm has swung round to `point`.
    """
    shoulder = complex(*shoulders(arm.robot)[arm.index])
    swing = float(np.angle(1 - complex(*point[:2]) / shoulder).clip(-MAX_SWING, MAX_SWING))
    return arm.down(swing + (yaw - arm.arm.heading - swing + period / 2) % period - period / 2)
