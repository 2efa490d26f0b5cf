"""Take a brush, and sweep a few chips into a square of tape."""

import mujoco
import numpy as np

from invar.sim.objects.household import COLORS
from invar.sim.objects.shapes import Primitive
from invar.sim.robots.control import Controllers, IKController, Motion
from invar.sim.robots.manipulators import WITH_GRIPPERS
from invar.sim.tasks.bodies import at_rest, extent, touching
from invar.sim.tasks.reach import across, nearest, spread
from invar.sim.tasks.skills import lift, lower, pick
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

# Lengths here are in m, with objects of the usual size.
SQUARE_HALF = 0.06
TAPE_HALF = 0.005
SQUARE_ROOM = 0.09  # radii
PILE_ROOM = 0.1
BRUSH_ROOM = 0.08
PILE_RADII = (0.024, 0.03)
PILE_AHEAD = 0.06  # The pile is this far off its room's middle, so the arm can reach behind it.
RUN_UP = 0.035
STOP_SHORT = 0.015
LANE = 0.1  # free to each side of the stroke
STROKES = 2


def hand_brush(shape: Primitive) -> None:
    shape.box((13, 3, 2.5), (0, 0, 1.25), trim=True)
    shape.box((13.4, 3.2, 1.2), (0, 0, 3.1))
    shape.box((5, 3, 3.5), (0, 0, 5.45))


def chip(shape: Primitive) -> None:
    shape.box((2, 1.7, 1.4), (0, 0, 0.7))


class Sweep(Task):
    """Succeeds once every chip rests on the table within the square."""

    ROBOTS = ("builtin", "aloha", "so101", *WITH_GRIPPERS)
    SECONDS = 20

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        scale = table.robot.object_scale
        self.goal, start, rack = spread(table, SQUARE_ROOM, PILE_ROOM, BRUSH_ROOM)
        pile = start + PILE_AHEAD * scale * (self.goal - start) / np.linalg.norm(self.goal - start)
        for place in np.linspace(start, self.goal, 4):
            table.reserve(place, LANE * scale)
        self.half = SQUARE_HALF * scale
        _add_tape(table, self.goal, self.half, TAPE_HALF * scale)
        self.brush = table.add(hand_brush, rack)
        count = rng.integers(3, 5)
        angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(count) / count
        offsets = np.stack([np.cos(angles), np.sin(angles)]) * rng.uniform(*PILE_RADII, count)
        self.chips = [table.add(chip, pile + scale * offset) for offset in offsets.T]
        table.scatter(int(rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        return not len(self._strays(data)) and all(
            at_rest(data, name) and touching(data, name) <= {"table", *self.chips}
            for name in self.chips
        )

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        arm = nearest(arms, self.goal)
        yield from pick(arm, self.brush)
        for _ in range(STROKES):
            if len(strays := self._strays(data)):
                yield from self._stroke(arm, strays)

    def _strays(self, data: mujoco.MjData) -> np.ndarray:
        """Where the chips outside the square are, (chips, 2) in m."""
        places = np.array([data.body(name).xipos[:2] for name in self.chips])
        return places[np.abs(places - self.goal).max(axis=1) > self.half]

    def _stroke(self, arm: IKController, strays: np.ndarray) -> Motion:
        scale = arm.robot.object_scale
        along = self.goal - strays.mean(axis=0)
        along /= np.linalg.norm(along)
        face = extent(arm.data, self.brush)[1]
        behind = ((self.goal - strays) @ along).max() + face + RUN_UP * scale
        start = np.append(self.goal - behind * along, 0)
        rotation = across(arm, start, np.arctan2(along[1], along[0]) + np.pi / 2)
        yield from lower(arm, self.brush, start, rotation)
        forward = np.append(along, 0)
        end = arm.pose.translation() + (behind - face - STOP_SHORT * scale) * forward
        yield from arm.move(end, speed=0.3 * scale)
        yield from lift(arm, end - RUN_UP * scale * forward)


def _add_tape(table: Tabletop, center: np.ndarray, half: float, tape_half: float) -> None:
    square = table.spec.worldbody.add_body(name="tape", pos=(*center, 0))
    table.fixtures.append(square.name)
    color = table.rng.choice(COLORS)
    for edge in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
        square.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=(*(tape_half + half * (edge == 0)), 0.0004),
            pos=(*half * edge, 0),
            rgba=color,
            contype=0,
            conaffinity=0,
        )
