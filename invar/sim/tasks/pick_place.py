"""Pick up an object, and put it on a mat or in a dish."""

import mujoco
import numpy as np

from invar.sim.objects import household
from invar.sim.objects.household import KINDS, Kind
from invar.sim.objects.shapes import Primitive
from invar.sim.robots.control import Controllers, Motion
from invar.sim.robots.manipulators import WITH_GRIPPERS
from invar.sim.tasks.bodies import extent, rests_on, yaw_of
from invar.sim.tasks.reach import across, nearest, spread
from invar.sim.tasks.skills import HAND_ROOM, pick, put
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

# Lengths here are in m, with objects of the usual size.
TARGET_ROOM = 0.11  # a radius
TARGET_FLOOR = 0.006
DENSITY = 1200  # kg/m^3. Contacts are as soft as a body is light, and fingers would sink in.
INNER_SHARE = 0.7  # The object's center must be within this share of the target's sides.

# The scale at which each kind fits between the fingers. Those left out are too wide or long, or
# roll, or catch on a finger as it withdraws.
GRASPABLE: dict[Kind, float] = {
    household.block: 0.85,
    household.can: 0.6,
    household.carton: 0.7,
    household.jar: 0.55,
    household.sponge: 0.75,
    household.dumbbell: 0.8,
    household.toy_car: 0.75,
    household.banana: 0.8,
    household.brush: 0.7,
    household.teapot: 0.5,
    household.spool: 0.5,
    household.spray_bottle: 0.65,
    household.stapler: 0.8,
    household.padlock: 0.85,
    household.flashlight: 0.8,
    household.mushroom: 0.75,
}


def mat(shape: Primitive) -> None:
    shape.box((15, 12, 0.5), (0, 0, 0.25))


def trivet(shape: Primitive) -> None:
    shape.drum(6.5, 0, 0.5)


def dish(shape: Primitive) -> None:
    shape.box((15, 13, 0.5), (0, 0, 0.25))
    for sign in (-1, 1):
        shape.box((15.8, 0.4, 1.6), (0, 6.7 * sign, 0.8), trim=True)
        shape.box((0.4, 13, 1.6), (7.7 * sign, 0, 0.8), trim=True)


def add_graspable(table: Tabletop, kind: Kind, place: np.ndarray) -> str:
    """Add an object at the size and density that suit a parallel gripper."""
    name = table.add(kind, place, scale=GRASPABLE[kind])
    for geom in table.spec.body(name).geoms:
        geom.density = DENSITY
    return name


class PickPlace(Task):
    """Succeeds once the object rests well within the target, and touches nothing else."""

    ROBOTS = ("builtin", "aloha", "so101", *WITH_GRIPPERS)

    def __init__(self, table: Tabletop) -> None:
        kinds = [kind for kind in KINDS[table.split] if kind in GRASPABLE]
        kind = kinds[table.rng.integers(len(kinds))]
        start, goal = spread(table, HAND_ROOM, TARGET_ROOM)
        self.item = add_graspable(table, kind, start)
        self.carried = [self.item]
        self.target = table.add((mat, trivet, dish)[table.rng.integers(3)], goal)
        table.scatter(int(table.rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        target = data.body(self.target)
        offset = (data.body(self.item).xipos - target.xpos) @ target.xmat.reshape(3, 3)
        inside = np.abs(offset[:2]) < INNER_SHARE * extent(data, self.target)[:2]
        return bool(inside.all()) and rests_on(data, self.item, self.target)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        arm = nearest(arms, data.body(self.item).xipos)
        target = data.body(self.target)
        yield from pick(arm, self.item)
        place = np.append(target.xpos[:2], TARGET_FLOOR * arm.robot.object_scale)
        yield from put(arm, self.item, place, across(arm, place, yaw_of(target)))
