"""Pick up an object, and put it on a mat or in a dish."""

from itertools import combinations

import mink
import mujoco
import numpy as np

from invar.sim import objects
from invar.sim.control import Motion, Pilot
from invar.sim.objects import KINDS, Kind
from invar.sim.shapes import Shape
from invar.sim.tabletop import Tabletop
from invar.sim.tasks.play import above, across, nearest, side, yaw_of
from invar.sim.tasks.task import Task, at_rest, touching

# Lengths here are in m, with objects of the usual size.
HAND_ROOM, TARGET_ROOM = 0.08, 0.11  # radii
GRASP_DEPTH, LOWEST_GRASP = 0.035, 0.018
TARGET_FLOOR = 0.006
DENSITY = 1200  # kg/m^3. Contacts are as soft as a body is light, and fingers would sink in.
INNER_SHARE = 0.7  # of the target's sides: the object's centre must be within it
SETTLE_S = 0.2  # servos lag behind their commands
HELD_WITHIN = 0.1  # an object further than this from the hand has been dropped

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


def spread(table: Tabletop, *radii: float) -> np.ndarray:
    """Reserve circles that do not overlap, all on one arm's side. Returns their centres."""
    robot = table.robot
    centre, half = side(robot, int(table.rng.integers(len(robot.arms))))
    sizes = robot.object_scale * np.array(radii)
    while True:
        places = table.rng.uniform(centre - half, centre + half, (len(sizes), 2))
        circles = list(zip(places, sizes, strict=True))
        if all(np.linalg.norm(a - b) > r + s for (a, r), (b, s) in combinations(circles, 2)):
            return np.array([table.reserve(*circle) for circle in circles])


def extent(data: mujoco.MjData, name: str) -> np.ndarray:
    """How far a body reaches from its origin along its own x, y and z (m)."""
    body = data.body(name)
    geoms, frame = data.model.geom_bodyid == body.id, body.xmat.reshape(3, 3)
    turns = frame.T @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    centres, halves = data.model.geom_aabb[geoms].reshape(-1, 2, 3, 1).swapaxes(0, 1)
    reach = (turns @ centres + np.abs(turns) @ halves)[..., 0]
    return ((data.geom_xpos[geoms] - body.xpos) @ frame + reach).max(axis=0)


def rests_on(data: mujoco.MjData, name: str, support: str) -> bool:
    """Whether a body is still and touches only `support`, which stands on the table."""
    alone = touching(data, name) == {support}
    return alone and "table" in touching(data, support) and at_rest(data, name)


def pick(arm: Pilot, name: str) -> Motion:
    """Take an upright object from above, across its narrow side, and lift it clear."""
    body, scale = arm.data.body(name), arm.robot.object_scale
    top = extent(arm.data, name)[2]
    height = max(body.xipos[2], top - GRASP_DEPTH * scale, LOWEST_GRASP * scale)
    grasp = np.append(body.xipos[:2], height)
    yield from arm.move(above(arm.robot, grasp), across(arm, grasp, yaw_of(body)))
    yield from arm.wait(SETTLE_S)
    yield from arm.move(grasp, speed=0.4)
    yield from arm.wait(SETTLE_S)
    yield from arm.hand("closed", 0.5)
    yield from arm.wait(SETTLE_S)
    yield from lift(arm, grasp)


def lift(arm: Pilot, point: np.ndarray) -> Motion:
    """Rise clear over `point`, and half unwind the wrist, ready to turn either way."""
    rotation = arm.pose.rotation().interpolate(arm.down(), 0.5)
    yield from arm.move(above(arm.robot, point), rotation, speed=0.7)


def lower(arm: Pilot, name: str, place: np.ndarray, rotation: mink.SO3) -> Motion:
    """Carry a held object until its underside is just over `place` (m)."""
    body = arm.data.body(name)
    yield from arm.move(above(arm.robot, place), rotation, speed=0.7)
    # It never sits quite in the middle of the hand, so aim again on the way down.
    for gap in (0.025 * arm.robot.object_scale, 0.002):
        yield from arm.wait(SETTLE_S)
        underside = np.append(body.xipos[:2], body.xpos[2] - gap)
        offset = (arm.pose.translation() - underside).clip(-HELD_WITHIN, HELD_WITHIN)
        yield from arm.move(place + offset, speed=0.7)


def put(arm: Pilot, name: str, place: np.ndarray, rotation: mink.SO3) -> Motion:
    """Set a held object down at `place` (m), and withdraw."""
    yield from lower(arm, name, place, rotation)
    yield from arm.hand("open", 0.5)
    yield from arm.move(above(arm.robot, arm.data.body(name).xipos), speed=0.6)
