"""Household objects. Each kind belongs to one split, so val and test hold new ones.

The objects of the transfer tasks are in those tasks' files, so that no split holds them.
"""

from collections.abc import Callable

import numpy as np

from invar.sim.objects.shapes import Primitive

Kind = Callable[[Primitive], None]


def block(shape: Primitive) -> None:
    length = shape.rng.uniform(4, 9)
    shape.box((length, 4.5, 4.5), (0, 0, 2.25))


def can(shape: Primitive) -> None:
    shape.drum(3, 0.4, 9.6)
    shape.drum(2.85, 0, 10, trim=True)


def carton(shape: Primitive) -> None:
    shape.box((9, 4, 12), (0, 0, 6))
    shape.box((6, 4.1, 4), (0, 0, 7), trim=True)


def apple(shape: Primitive) -> None:
    shape.ball((6.5, 6.5, 5.5), (0, 0, 2.75))
    shape.rod(0.2, (0, 0, 5), (0.5, 0, 6.6), trim=True)


def hammer(shape: Primitive) -> None:
    shape.rod(1, (-8, 0, 1.5), (6, 0, 1.5))
    shape.box((2.8, 8, 3), (6, 0, 1.5), trim=True)


def plate(shape: Primitive) -> None:
    shape.vessel((4.5, 0), (7.5, 1.6))


def jar(shape: Primitive) -> None:
    shape.drum(3.2, 0, 6)
    shape.drum(2.9, 6, 7.5, trim=True)


def book(shape: Primitive) -> None:
    shape.box((11.6, 7.6, 2), (0, 0, 1.3), trim=True)
    for z in (0.15, 2.45):
        shape.box((12, 8, 0.3), (0, 0, z))
    shape.box((12, 0.3, 2.6), (0, 3.9, 1.3))


def sponge(shape: Primitive) -> None:
    shape.box((9, 5.5, 2.5), (0, 0, 1.25))
    shape.box((9, 5.5, 0.8), (0, 0, 2.9), trim=True)


def screwdriver(shape: Primitive) -> None:
    shape.rod(1.4, (-7, 0, 1.5), (-1, 0, 1.5))
    shape.cylinder(0.35, (0, 0, 1.5), (8, 0, 1.5), trim=True)


def pan(shape: Primitive) -> None:
    shape.vessel((4.2, 0), (5.2, 3))
    shape.rod(0.7, (5.2, 0, 2.5), (10, 0, 3.2), trim=True)


def dumbbell(shape: Primitive) -> None:
    shape.cylinder(1, (-4, 0, 2.5), (4, 0, 2.5), trim=True)
    for x in (-6, 3.5):
        shape.box((2.5, 5, 5), (x + 1.25, 0, 2.5))


def funnel(shape: Primitive) -> None:
    shape.cone((4, 0.8), 0, 5.5)
    shape.drum(0.7, 5.5, 9, trim=True)


def tray(shape: Primitive) -> None:
    shape.box((12, 8, 0.4), (0, 0, 0.2), trim=True)
    for side in (-1, 1):
        shape.box((12.4, 0.4, 3), (0, 4 * side, 1.5))
        shape.box((0.4, 8, 3), (6 * side, 0, 1.5))


def toy_car(shape: Primitive) -> None:
    shape.box((10, 4.4, 2), (0, 0, 2))
    shape.box((5, 4, 1.8), (-0.8, 0, 3.9))
    for x in (-3, 3):
        shape.cylinder(1.3, (x, -2.7, 1.3), (x, 2.7, 1.3), trim=True)


def candle(shape: Primitive) -> None:
    shape.cone((3.2, 1.5), 0, 2, trim=True)
    shape.drum(1.2, 2, 11)


def banana(shape: Primitive) -> None:
    shape.rod(1.6, (-6, 2, 1.7), (-2.5, 0, 1.7), (2.5, 0, 1.7), (6, 2, 1.7))
    shape.rod(0.5, (6, 2, 1.7), (8, 3.8, 1.7), trim=True)


def flowerpot(shape: Primitive) -> None:
    shape.vessel((2.6, 0), (3.8, 7))
    shape.drum(3.1, 4, 5, trim=True)


def brush(shape: Primitive) -> None:
    shape.box((7, 3.5, 2.2), (3, 0, 1.1), trim=True)
    shape.box((7.6, 4, 1.2), (3, 0, 2.8))
    shape.rod(0.8, (0, 0, 2.8), (-7, 0, 3.5))


def spool(shape: Primitive) -> None:
    shape.drum(2, 0.5, 6)
    for z in (0, 6):
        shape.drum(3.2, z, z + 0.6, trim=True)


def teapot(shape: Primitive) -> None:
    shape.drum(2.6, 0, 1)
    shape.ball((8, 8, 6.5), (0, 0, 3.6))
    shape.ball((1.6, 1.6, 1.6), (0, 0, 7.2), trim=True)
    shape.rod(0.6, (3.5, 0, 3), (6.2, 0, 6))
    shape.rod(0.45, (-3.2, 0, 5.4), (-6, 0, 5.2), (-5.6, 0, 2.4), (-3.4, 0, 2), trim=True)


def padlock(shape: Primitive) -> None:
    shape.box((5, 5, 2.4), (-1.5, 0, 1.2))
    path = (0.5, -1.5, 1.2), (4, -1.5, 1.2), (5, 0, 1.2), (4, 1.5, 1.2), (0.5, 1.5, 1.2)
    shape.rod(0.45, *path, trim=True)


def flashlight(shape: Primitive) -> None:
    shape.cylinder(1.7, (-6, 0, 2.1), (3, 0, 2.1))
    shape.cylinder(2.1, (3, 0, 2.1), (6, 0, 2.1), trim=True)
    shape.box((1.6, 1, 0.6), (1, 0, 3.9), trim=True)
    shape.box((1, 3, 3), (-5.6, 0, 1.7), trim=True)


def mushroom(shape: Primitive) -> None:
    shape.cone((2.2, 1.4), 0, 4.5, trim=True)
    shape.ball((5.6, 5.6, 3), (0, 0, 5))


def spray_bottle(shape: Primitive) -> None:
    shape.drum(2.8, 0, 7)
    shape.cone((2.8, 1.1), 7, 11)
    shape.box((5.5, 2, 2), (0.8, 0, 12), trim=True)
    shape.rod(0.35, (2.2, 0, 11), (3, 0, 8.8), trim=True)


def stapler(shape: Primitive) -> None:
    shape.box((12, 3.4, 1), (0, 0, 0.5), trim=True)
    shape.box((2, 3, 2.4), (-4.8, 0, 2), trim=True)
    shape.rod(1.2, (-4.6, 0, 3.2), (4.8, 0, 4.4))


KINDS: dict[str, tuple[Kind, ...]] = {
    "train": (
        *(block, can, carton, apple, hammer, plate, jar, book),
        *(sponge, brush, pan, dumbbell, funnel, tray, toy_car, candle),
    ),
    "val": (banana, flowerpot, screwdriver, spool, teapot),
    "test": (spray_bottle, stapler, padlock, flashlight, mushroom),
}

# These are the flat colors of a clean simulation.
COLORS = np.array(
    [
        (0.8, 0.2, 0.18, 1),
        (0.2, 0.45, 0.8, 1),
        (0.25, 0.62, 0.3, 1),
        (0.92, 0.76, 0.2, 1),
        (0.55, 0.35, 0.7, 1),
        (0.2, 0.65, 0.68, 1),
        (0.9, 0.9, 0.88, 1),
        (0.25, 0.25, 0.28, 1),
    ]
)
