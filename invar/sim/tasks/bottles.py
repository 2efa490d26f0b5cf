"""Put two bottles into a bin, one with each arm."""

import mink
import mujoco
import numpy as np

from invar.sim.objects.shapes import Primitive
from invar.sim.robots.control import UP, Controllers, IKController, Motion, together
from invar.sim.tasks.bodies import at_rest, touching
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

SIDES = (-1, 1)  # of the table along x, in the order of the arms
BOTTLE_ROOM = 0.06  # the radius kept free for the hand (m)
CARRY_HEIGHT = 0.15  # of a bottle's base (m)
NECK_DEPTH = 0.0125  # m below the cap's center, so that a policy that stops short still grips
TILT = 0.8  # rad. Leaning back, both hands fit over the bin at once.


def bottle(shape: Primitive) -> None:
    radius = shape.rng.uniform(2.1, 2.7)
    shoulder = shape.rng.uniform(7.5, 10.5)
    shape.drum(radius, 0, shoulder)
    shape.drum(radius + 0.05, 0.3 * shoulder, 0.7 * shoulder, trim=True)
    shape.cone((radius, 1.1), shoulder, 12.5)
    shape.drum(1.3, 12.5, 15, trim=True)


def open_bin(shape: Primitive) -> None:
    shape.box((21, 14, 0.8), (0, 0, 0.4), trim=True)
    for side in (-1, 1):
        shape.box((22, 0.5, 8), (0, 7.25 * side, 4))
        shape.box((0.5, 14, 8), (10.75 * side, 0, 4))


class Bottles(Task):
    """Succeeds once both bottles rest in the upright bin, and neither touches the robot."""

    ROBOTS = ("aloha",)
    FOR_TRANSFER = True

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        center = rng.uniform(-1, 1, 2) * (0.04, 0.15)
        self.bin = table.add(open_bin, center, yaw=rng.uniform(-0.4, 0.4))
        floor, wall, *_ = table.spec.body(self.bin).geoms
        self._half_floor = floor.size[:2].copy()
        self._rim = 2 * wall.size[2]
        radius = float(np.linalg.norm(self._half_floor))
        table.reserve(center, radius)

        self.bottles = []
        for side in SIDES:
            place = center
            while np.linalg.norm(place - center) < radius + BOTTLE_ROOM:
                place = np.array([side * rng.uniform(0.08, 0.22), rng.uniform(-0.22, 0.22)])
            self.bottles.append(table.add(bottle, table.reserve(place, BOTTLE_ROOM)))
        self.carried = self.bottles
        self._robot = table.robot.bodies
        table.scatter(int(rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        standing = data.body(self.bin).xmat[8] > 0.95 and "table" in touching(data, self.bin)
        return bool(standing) and all(
            self._inside(data, name)
            and at_rest(data, name)
            and not touching(data, name) & self._robot
            for name in self.bottles
        )

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        hands = list(zip(arms, self.bottles, SIDES, strict=True))
        yield from together(*(_pick(data, arm, name) for arm, name, _ in hands))
        yield from together(*(self._place(data, *hand) for hand in hands))

    def _inside(self, data: mujoco.MjData, name: str) -> bool:
        """Whether a bottle's center of mass is over the bin's floor, with an end below the rim."""
        body = data.body(name)
        frame = data.body(self.bin)
        points = np.array([body.xipos, body.xpos, _cap(data, name)])
        center, *ends = (points - frame.xpos) @ frame.xmat.reshape(3, 3)
        over_floor = (abs(center[:2]) < self._half_floor).all()
        return bool(over_floor and any(0 < end[2] < self._rim for end in ends))

    def _place(self, data: mujoco.MjData, arm: IKController, name: str, side: int) -> Motion:
        frame = data.body(self.bin)
        height = _neck(data, name)[2] - data.body(name).xpos[2]
        spot = frame.xpos + side * self._half_floor[0] / 2 * frame.xmat[::3] + height * UP
        yield from arm.move(spot + CARRY_HEIGHT * UP, _facing(data, arm, spot), speed=0.7)
        yield from arm.move(spot + 0.012 * UP, speed=0.6)
        yield from arm.wait(0.2)
        yield from arm.hand("open")
        yield from arm.move(spot + np.array([0.06 * side, 0, 0.1]), speed=0.6)


def _cap(data: mujoco.MjData, name: str) -> np.ndarray:
    body = data.model.body(name)
    return np.array(data.geom_xpos[body.geomadr[0] + body.geomnum[0] - 1])


def _neck(data: mujoco.MjData, name: str) -> np.ndarray:
    return _cap(data, name) - NECK_DEPTH * UP


def _facing(data: mujoco.MjData, arm: IKController, point: np.ndarray) -> mink.SO3:
    """The hand in line with the arm as it reaches for `point`, which spares the wrist a twist."""
    waist = next(iter(arm.arm.home))
    x, y, _ = point - data.joint(waist).xanchor
    return arm.down(np.arctan2(y, x) - arm.arm.heading, TILT)


def _pick(data: mujoco.MjData, arm: IKController, name: str) -> Motion:
    neck = _neck(data, name)
    yield from arm.move(_cap(data, name) + 0.06 * UP, _facing(data, arm, neck), speed=0.7)
    yield from arm.move(neck, speed=0.7)
    yield from arm.wait(0.15)
    yield from arm.hand("closed", 0.4)
    yield from arm.move(neck + CARRY_HEIGHT * UP, speed=0.6)
