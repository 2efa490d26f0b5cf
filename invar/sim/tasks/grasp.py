"""Grasp the one object on the table between fingers and thumb, and lift it."""

from typing import ClassVar

import mujoco
import numpy as np

from invar.sim.objects import household
from invar.sim.objects.household import KINDS, Kind
from invar.sim.objects.shapes import Primitive
from invar.sim.robots.allegro import HAND
from invar.sim.robots.control import Controllers, Motion
from invar.sim.robots.manipulators import WITH_GRIPPERS
from invar.sim.tasks.bodies import touching, yaw_of
from invar.sim.tasks.pick_place import GRASPABLE, add_graspable
from invar.sim.tasks.skills import pick
from invar.sim.tasks.tabletop import TABLE_HEIGHT, Tabletop
from invar.sim.tasks.task import Task

LIFT = 0.1  # m
LOWEST_GRIP = 0.018  # m, at which the fingertips clear the table
DEEPEST_GRIP = 0.055  # m below an object's top, at which the palm clears it


def bottle(shape: Primitive) -> None:
    shape.drum(2.6, 0, 7)
    shape.cone((2.6, 1.2), 7, 9.5)
    shape.drum(1.35, 9.5, 10.7, trim=True)


def duck(shape: Primitive) -> None:
    shape.box((5, 3.5, 1), (0, 0, 0.5))
    shape.ball((8.5, 5.8, 4.6), (0, 0, 2.4))
    shape.ball((3.8, 3.6, 3.6), (2.2, 0, 5.6))
    shape.ball((2.4, 2, 0.9), (4.3, 0, 5.4), trim=True)
    shape.rod(0.7, (-3.2, 0, 3), (-4.6, 0, 4.4))


def shoe(shape: Primitive) -> None:
    shape.box((12, 4.6, 1), (0, 0, 0.5), trim=True)
    shape.ball((10, 4.6, 3.6), (1, 0, 2))
    shape.cylinder(2.2, (-3.6, 0, 1), (-3.6, 0, 5.2))


def drill(shape: Primitive) -> None:
    shape.box((3, 5, 3.6), (-5.5, 0, 1.8), trim=True)
    shape.rod(1.5, (-4, 0, 1.8), (3, 0, 1.8))
    shape.cylinder(1.8, (4, -2.5, 1.8), (4, 3, 1.8))
    shape.cylinder(0.5, (4, 3, 1.8), (4, 5.5, 1.8), trim=True)


def camera(shape: Primitive) -> None:
    shape.box((9, 3.2, 5.5), (0, 0, 2.75))
    shape.cylinder(2, (0.5, 1.6, 2.7), (0.5, 3, 2.7), trim=True)
    shape.box((2.6, 2.4, 1), (0.5, 0, 6), trim=True)


def pear(shape: Primitive) -> None:
    shape.drum(1.6, 0, 1)
    shape.ball((6, 6, 5.6), (0, 0, 2.9))
    shape.ball((3.6, 3.6, 5), (0, 0, 5.6))
    shape.rod(0.2, (0, 0, 8), (0.3, 0, 9.3), trim=True)


TOO_WIDE = (household.plate, household.pan, household.tray, household.book)
# These kinds' heading cannot be seen, so a policy could not copy an expert that matched it.
ROUND = (
    *(household.can, household.apple, household.jar, household.funnel, household.candle),
    *(household.flowerpot, household.spool, household.mushroom, bottle, pear),
)


class Grasp(Task):
    """Succeeds once the hand alone holds the object, with its lowest point 10 cm up."""

    ROBOTS: ClassVar[tuple[str, ...]] = ("allegro", *WITH_GRIPPERS)
    SECONDS = 10
    TARGETS: ClassVar[dict[str, tuple[Kind, ...]]] = {
        split: tuple(kind for kind in kinds if kind not in TOO_WIDE)
        for split, kinds in KINDS.items()
    }

    def __init__(self, table: Tabletop) -> None:
        kinds = self.TARGETS[table.split]
        self.has_gripper = table.robot.name in WITH_GRIPPERS
        if self.has_gripper:
            kinds = tuple(kind for kind in kinds if kind in GRASPABLE)
        self.kind = kinds[table.rng.integers(len(kinds))]
        place = table.rng.uniform(-1, 1, 2) * table.robot.workspace
        if self.has_gripper:
            self.target = add_graspable(table, self.kind, place)
        else:
            self.target = table.add(self.kind, place)

    def solved(self, data: mujoco.MjData) -> bool:
        return in_hand(touching(data, self.target)) and _bottom(data, self.target) >= LIFT

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        (arm,) = arms
        if self.has_gripper:
            yield from pick(arm, self.target)
            return
        target = data.body(self.target)
        top = _top(data, self.target)
        # Objects are longest along their x, so the fingers close across it.
        yaw = (yaw_of(target) + np.pi / 2) % np.pi - np.pi / 2
        x, y, z = target.xipos
        grip = np.array([x, y, max(z, top - DEEPEST_GRIP, LOWEST_GRIP)])
        rotation = arm.down(0 if self.kind in ROUND else yaw)
        yield from arm.move(np.array([x, y, top + 0.07]), rotation, speed=0.6)
        yield from arm.move(grip, speed=0.5)
        yield from arm.wait(0.1)
        yield from arm.hand("closed", 0.6)
        yield from arm.move(grip + np.array([0, 0, LIFT + 0.07]), speed=0.5)


class GraspUnseen(Grasp):
    """The grasp task, with objects that are in no split of the pretraining data."""

    ROBOTS = ("allegro",)
    FOR_TRANSFER = True
    TARGETS = dict.fromkeys(KINDS, (bottle, duck, shoe, drill, camera, pear))


def in_hand(touched: set[str]) -> bool:
    """Whether the bodies that an object touches are two or more of the hand's, and no others."""
    return len(touched) >= 2 and all(name.startswith(HAND) for name in touched)


def _geoms(model: mujoco.MjModel, body: str) -> np.ndarray:
    return np.flatnonzero(model.geom_bodyid == model.body(body).id)


def _bottom(data: mujoco.MjData, body: str) -> float:
    """The height of a body's lowest point above the table (m)."""
    model = data.model
    floor = data.model.geom("floor").id
    gaps = [mujoco.mj_geomDistance(model, data, floor, g, 10, None) for g in _geoms(model, body)]
    return float(min(gaps) - TABLE_HEIGHT)


def _top(data: mujoco.MjData, body: str) -> float:
    """The height of the highest corner of the boxes around its pieces (m)."""
    geoms = _geoms(data.model, body)
    centers, halves = np.hsplit(data.model.geom_aabb[geoms], 2)
    up = data.geom_xmat[geoms, 6:]  # in each piece's own frame
    return float(max(data.geom_xpos[geoms, 2] + (up * centers + abs(up) * halves).sum(axis=1)))
