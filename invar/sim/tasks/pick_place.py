"""Pick up an object, and put it on a mat or in a dish."""

import mujoco
import numpy as np

from invar.sim import objects
from invar.sim.control import Motion, Pilot
from invar.sim.objects import KINDS, Kind
from invar.sim.shapes import Shape
from invar.sim.tabletop import Tabletop
from invar.sim.tasks.bodies import extent, rests_on, yaw_of
from invar.sim.tasks.reach import across, nearest, spread
from invar.sim.tasks.skills import HAND_ROOM, pick, put
from invar.sim.tasks.task import Task

# Lengths here are in m, with objects of the usual size.
TARGET_ROOM = 0.11  # a radius
TARGET_FLOOR = 0.006
DENSITY = 1200  # kg/m^3. Contacts are as soft as a body is light, and fingers would sink in.
INNER_SHARE = 0.7  # of the target's sides: the object's centre must be within it

# The scale at which each kind fits between the fingers. Those left out are too wide or long, or
# roll, or catch on a finger as it withdraws.
GRASPABLE: dict[Kind, float] = {
    objects.block: 0.85,
    objects.can: 0.6,
    objects.carton: 0.7,
    objects.jar: 0.55,
    objects.sponge: 0.75,
    objects.dumbbell: 0.8,
    objects.toy_car: 0.75,
    objects.banana: 0.8,
    objects.brush: 0.7,
    objects.teapot: 0.5,
    objects.spool: 0.5,
    objects.spray_bottle: 0.65,
    objects.stapler: 0.8,
    objects.padlock: 0.85,
    objects.flashlight: 0.8,
    objects.mushroom: 0.75,
}


def mat(shape: Shape) -> None:
    shape.box((15, 12, 0.5), (0, 0, 0.25))


def trivet(shape: Shape) -> None:
    shape.drum(6.5, 0, 0.5)


def dish(shape: Shape) -> None:
    shape.box((15, 13, 0.5), (0, 0, 0.25))
    for sign in (-1, 1):
        shape.box((15.8, 0.4, 1.6), (0, 6.7 * sign, 0.8), trim=True)
        shape.box((0.4, 13, 1.6), (7.7 * sign, 0, 0.8), trim=True)


class PickPlace(Task):
    ROBOTS = ("builtin", "aloha", "so101")

    def __init__(self, table: Tabletop) -> None:
        kinds = [kind for kind in KINDS[table.split] if kind in GRASPABLE]
        kind = kinds[table.rng.integers(len(kinds))]
        start, goal = spread(table, HAND_ROOM, TARGET_ROOM)
        self.item = table.add(kind, start, scale=GRASPABLE[kind])
        self.carried = [self.item]
        for geom in table.spec.body(self.item).geoms:
            geom.density = DENSITY
        self.target = table.add((mat, trivet, dish)[table.rng.integers(3)], goal)
        table.scatter(int(table.rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        target = data.body(self.target)
        offset = (data.body(self.item).xipos - target.xpos) @ target.xmat.reshape(3, 3)
        inside = np.abs(offset[:2]) < INNER_SHARE * extent(data, self.target)[:2]
        return bool(inside.all()) and rests_on(data, self.item, self.target)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: list[Pilot]) -> Motion:
        arm, target = nearest(arms, data.body(self.item).xipos), data.body(self.target)
        yield from pick(arm, self.item)
        place = np.append(target.xpos[:2], TARGET_FLOOR * arm.robot.object_scale)
        yield from put(arm, self.item, place, across(arm, place, yaw_of(target)))
