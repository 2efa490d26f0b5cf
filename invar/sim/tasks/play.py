"""Play with no goal: each hand hovers, shoves things, and picks them up and moves them.

Two arms take turns. Each keeps to its own side, and watches from there while the other works.
An arm that `roams` also swings through random poses between its moves.
"""

import mink
import mujoco
import numpy as np

from invar.sim.robots import ROBOTS
from invar.sim.robots.control import Controllers, IKController, Motion, together
from invar.sim.tasks.bodies import yaw_of
from invar.sim.tasks.reach import above, across, nearest, shoulders, side
from invar.sim.tasks.roam import roam
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

MOVES = 3


class Play(Task):
    """Random motions among scattered objects, which give pretraining varied states."""

    ROBOTS = tuple(ROBOTS)
    SECONDS = 40
    HAS_GOAL = False

    def __init__(self, table: Tabletop) -> None:
        self.objects = table.scatter(int(table.rng.integers(3, 7)))

    def solved(self, data: mujoco.MjData) -> bool:
        return False

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        for turn in rng.integers(len(arms)) + np.arange(MOVES):
            arm = arms[turn % len(arms)]
            on_table = [body for body in map(data.body, self.objects) if body.xipos[2] > 0]
            reachable = [body for body in on_table if nearest(arms, body.xipos) is arm]
            move = _hover
            if reachable:
                handle = _carry if arm.arm.has_hand else _shove
                move = (_hover, _shove, handle)[rng.choice(3, p=(0.25, 0.25, 0.5))]
            targets = reachable or on_table or [data.body("table")]
            target = targets[rng.integers(len(targets))]
            watching = [_watch(rng, other, target) for other in arms if other is not arm]
            yield from together(move(rng, arm, target), *watching)
            if arm.arm.roams and turn < MOVES - 1:
                yield from roam(rng, arm)


def _sample_position(rng: np.random.Generator, arm: IKController, height: float) -> np.ndarray:
    center, half = side(arm.robot, arm.index)
    return np.append(rng.uniform(center - half, center + half), height)


def _clip_to_reach(arm: IKController, point: np.ndarray) -> np.ndarray:
    center, half = side(arm.robot, arm.index)
    return np.append(point[:2].clip(center - 1.2 * half, center + 1.2 * half), max(point[2], 0.018))


def _leaning(arm: IKController, yaw: float, towards: np.ndarray, tilt: float) -> mink.SO3:
    """The downward rotation, raised by `tilt` (rad) in the horizontal direction `towards`."""
    bearing = np.arctan2(towards[1], towards[0])
    return mink.SO3.exp(tilt * np.array([np.sin(bearing), -np.cos(bearing), 0])) @ arm.down(yaw)


def _watch(rng: np.random.Generator, arm: IKController, target: mujoco.MjData) -> Motion:
    center, _ = side(arm.robot, arm.index)
    for speed in (1, 0.3):  # It gets out of the way at once, and then drifts.
        position = _sample_position(rng, arm, rng.uniform(0.17, 0.24) * arm.robot.object_scale)
        position[:2] = np.where(center, 1.6 * center, 0.6 * position[:2])
        towards = target.xipos - position
        rotation = _leaning(arm, rng.uniform(-0.5, 0.5), towards, rng.uniform(0.2, 0.6))
        yield from arm.move(position, rotation, speed)


def _hover(rng: np.random.Generator, arm: IKController, target: mujoco.MjData) -> Motion:
    for _ in range(2):
        position = _sample_position(rng, arm, rng.uniform(0.16, 0.3) * arm.robot.object_scale)
        outwards = position[:2] - shoulders(arm.robot)[arm.index]
        rotation = _leaning(arm, rng.uniform(-1, 1), outwards, rng.uniform(-0.2, 0.8))
        yield from arm.move(position, rotation)
    yield from arm.hand(str(rng.choice(list(arm.arm.hand_poses))))


def _shove(rng: np.random.Generator, arm: IKController, target: mujoco.MjData) -> Motion:
    robot = arm.robot
    heading = rng.uniform(0, 2 * np.pi)
    rotation = arm.down(rng.uniform(-1, 1))
    along = np.array([np.cos(heading), np.sin(heading), 0]) * robot.object_scale
    start = _clip_to_reach(arm, target.xipos - 0.09 * along)
    end = _clip_to_reach(arm, target.xipos + 0.03 * along)
    yield from arm.hand("closed")
    for position in (above(robot, start), start, end, above(robot, end)):
        yield from arm.move(position, rotation)


def _carry(rng: np.random.Generator, arm: IKController, target: mujoco.MjData) -> Motion:
    robot = arm.robot
    grasp = _clip_to_reach(arm, target.xipos)
    rotation = across(arm, grasp, yaw_of(target))
    release = _sample_position(rng, arm, grasp[2] + 0.03 * robot.object_scale)
    yield from arm.hand("open")
    for position in (above(robot, grasp), grasp):
        yield from arm.move(position, rotation)
    yield from arm.hand("closed")
    yield from arm.move(above(robot, grasp))
    yield from arm.move(above(robot, release), arm.down(rng.uniform(-1, 1)))
    yield from arm.move(release)
    yield from arm.hand("open")
    yield from arm.move(above(robot, release))
