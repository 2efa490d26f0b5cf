"""Play with no goal: each hand hovers, shoves things, and picks them up and moves them."""

import mujoco
import numpy as np

from invar.sim.control import Motion, Pilot
from invar.sim.robots import ROBOTS, Robot
from invar.sim.tabletop import Tabletop
from invar.sim.tasks.task import Task

MOVES = 3
CLEAR_HEIGHT = 0.2  # m, with objects of the usual size


class Play(Task):
    ROBOTS = tuple(ROBOTS)
    SECONDS = 30
    HAS_GOAL = False

    def __init__(self, table: Tabletop) -> None:
        self.objects = table.scatter(int(table.rng.integers(3, 7)))

    def solved(self, data: mujoco.MjData) -> bool:
        return False

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: list[Pilot]) -> Motion:
        for _ in range(MOVES):
            move = (_hover, _shove, _carry)[rng.choice(3, p=(0.25, 0.25, 0.5))]
            on_table = [name for name in self.objects if data.body(name).xipos[2] > 0]
            target = data.body(str(rng.choice(on_table or self.objects)))
            yield from move(rng, arms[rng.integers(len(arms))], target)


def _anywhere(rng: np.random.Generator, robot: Robot, height: float) -> np.ndarray:
    return np.append(rng.uniform(-1, 1, 2) * robot.workspace, height)


def _within_reach(robot: Robot, point: np.ndarray) -> np.ndarray:
    limit = 1.2 * np.array(robot.workspace)
    return np.append(point[:2].clip(-limit, limit), max(point[2], 0.018))


def _above(robot: Robot, point: np.ndarray) -> np.ndarray:
    return np.append(point[:2], CLEAR_HEIGHT * robot.object_scale)


def _hover(rng: np.random.Generator, arm: Pilot, _: mujoco.MjData) -> Motion:
    for _ in range(2):
        position = _anywhere(rng, arm.robot, rng.uniform(0.16, 0.3) * arm.robot.object_scale)
        yield from arm.move(position, arm.down(rng.uniform(-1.3, 1.3), rng.uniform(-0.2, 0.8)))
    yield from arm.hand(str(rng.choice(list(arm.arm.hand_poses))))


def _shove(rng: np.random.Generator, arm: Pilot, target: mujoco.MjData) -> Motion:
    robot, heading, rotation = arm.robot, rng.uniform(0, 2 * np.pi), arm.down(rng.uniform(-1, 1))
    along = np.array([np.cos(heading), np.sin(heading), 0]) * robot.object_scale
    start = _within_reach(robot, target.xipos - 0.09 * along)
    end = _within_reach(robot, target.xipos + 0.03 * along)
    yield from arm.hand("closed")
    for position in (_above(robot, start), start, end, _above(robot, end)):
        yield from arm.move(position, rotation)


def _carry(rng: np.random.Generator, arm: Pilot, target: mujoco.MjData) -> Motion:
    robot, grasp = arm.robot, _within_reach(arm.robot, target.xipos)
    # Objects are longest along their x, so the fingers close across it.
    yaw = (np.arctan2(target.xmat[3], target.xmat[0]) + np.pi / 2) % np.pi - np.pi / 2
    release = _anywhere(rng, robot, grasp[2] + 0.03)
    yield from arm.hand("open")
    for position in (_above(robot, grasp), grasp):
        yield from arm.move(position, arm.down(yaw))
    yield from arm.hand("closed")
    yield from arm.move(_above(robot, grasp))
    yield from arm.move(_above(robot, release), arm.down(rng.uniform(-1.3, 1.3)))
    yield from arm.move(release)
    yield from arm.hand("open")
    yield from arm.move(_above(robot, release))
