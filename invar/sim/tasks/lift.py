"""Pick up the one can on the table. It is short, so that a policy learns it in minutes."""

import mujoco
import numpy as np

from invar.sim.objects import household
from invar.sim.robots.control import UP, Controllers, Motion
from invar.sim.tasks.bodies import extent, touching
from invar.sim.tasks.pick_place import add_graspable
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

LIFT = 0.08  # m


class Lift(Task):
    """Succeeds once both fingers alone hold the can 8 cm above the table."""

    ROBOTS = ("builtin",)
    SECONDS = 6

    def __init__(self, table: Tabletop) -> None:
        place = table.rng.uniform(-0.8, 0.8, 2) * table.robot.workspace
        self.item = add_graspable(table, household.can, place)

    def solved(self, data: mujoco.MjData) -> bool:
        held = touching(data, self.item) == {"left_finger", "right_finger"}
        return held and data.body(self.item).xpos[2] >= LIFT

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        (arm,) = arms
        top = extent(data, self.item)[2]
        grip = np.append(data.body(self.item).xpos[:2], top / 2)
        yield from arm.move(grip + top * UP, arm.down(), speed=0.5)
        yield from arm.move(grip, speed=0.6)
        yield from arm.hand("closed", 0.4)
        yield from arm.move(grip + 1.6 * LIFT * UP, speed=0.6)
