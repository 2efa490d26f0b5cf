"""Stack a small block on a larger one."""

import mujoco
import numpy as np

from invar.sim.objects.shapes import Primitive
from invar.sim.robots.control import Controllers, Motion
from invar.sim.robots.manipulators import WITH_GRIPPERS
from invar.sim.tasks.bodies import extent, rests_on, yaw_of
from invar.sim.tasks.reach import across, nearest, spread
from invar.sim.tasks.skills import HAND_ROOM, pick, put
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task


def small_block(shape: Primitive) -> None:
    shape.box((3.6, 3.6, 3.6), (0, 0, 1.8))


def large_block(shape: Primitive) -> None:
    shape.box((6, 6, 4), (0, 0, 2))


class Stack(Task):
    """Succeeds once the small block rests on the large one, and touches nothing else."""

    ROBOTS = ("builtin", "aloha", "so101", *WITH_GRIPPERS)

    def __init__(self, table: Tabletop) -> None:
        start, goal = spread(table, HAND_ROOM, HAND_ROOM)
        self.top = table.add(small_block, start)
        self.base = table.add(large_block, goal)
        self.carried = [self.top]
        table.scatter(int(table.rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        return rests_on(data, self.top, self.base)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        arm = nearest(arms, data.body(self.top).xipos)
        base = data.body(self.base)
        yield from pick(arm, self.top)
        place = np.append(base.xpos[:2], extent(data, self.base)[2])
        yield from put(arm, self.top, place, across(arm, place, yaw_of(base), np.pi / 2))
