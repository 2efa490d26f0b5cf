"""Pick up the one can on the table. It is short, so that a policy learns it in minutes."""

import mujoco
import numpy as np

from invar.sim.objects import household
from invar.sim.robots.control import UP, IKController, Motion
from invar.sim.tasks.bodies import extent, touching
from invar.sim.tasks.pick_place import DENSITY, GRASPABLE
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

LIFT = 0.08  # m


class Lift(Task):
    ROBOTS = ("builtin",)
    SECONDS = 6

    def __init__(self, table: Tabletop) -> None:
        place = table.rng.uniform(-0.8, 0.8, 2) * table.robot.workspace
        self.item = table.add(household.can, place, scale=GRASPABLE[household.can])
        for geom in table.spec.body(self.item).geoms:
            geom.density = DENSITY

    def solved(self, data: mujoco.MjData) -> bool:
        held = touching(data, self.item) == {"left_finger", "right_finger"}
        return held and data.body(self.item).xpos[2] >= LIFT

    def expert(
        self, rng: np.random.Generator, data: mujoco.MjData, arms: list[IKController]
    ) -> Motion:
        (arm,), top = arms, extent(data, self.item)[2]
        grip = np.append(data.body(self.item).xpos[:2], top / 2)
        yield from arm.move(grip + top * UP, arm.down(), speed=0.5)
        yield from arm.move(grip, speed=0.6)
        yield from arm.hand("closed", 0.4)
        yield from arm.move(grip + 1.6 * LIFT * UP, speed=0.6)
