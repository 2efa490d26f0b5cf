"""Kitchenware, packaging and food."""

import numpy as np

from invar.sim.objects.assembly import (
    ALONG_X,
    LEAF,
    PAPER,
    RUBBER,
    STEEL,
    TRIM,
    WOOD,
    Assembly,
    kind,
)
from invar.sim.objects.surfaces import arc, level, polygon

RED = (0.78, 0.12, 0.08)
ORANGE = (0.93, 0.48, 0.08)
YELLOW = (0.93, 0.8, 0.15)
GREEN = (0.3, 0.55, 0.15)
PURPLE = (0.27, 0.1, 0.3)
CRUST = (0.76, 0.52, 0.25)
CARDBOARD = (0.68, 0.53, 0.36)


@kind(14, "metal", "wood", "plastic")
def spoon(parts: Assembly) -> None:
    radius = parts.vary(1.5, 2.4)
    parts.lathe([(0, 0), (0.7 * radius, 0.3), (radius, 1), (0.65 * radius, 0.5), (0, 0.25)])
    path = [(radius - 0.2, 0, 0.9), (radius + 2, 0, 1.2), (11, 0, 0.5), (11.6, 0, 0.4)]
    parts.tube(path, np.array([0.25, 0.25, 0.5, 0.3]) * parts.vary(0.9, 1.4))


@kind(14, "metal", "plastic")
def fork(parts: Assembly) -> None:
    tine = parts.vary(3, 4.5)
    parts.slab([(-10, -0.7), (0, -0.3), (0, 0.3), (-10, 0.7)], 0.4, finish=parts.count(0, 1))
    parts.slab([(-0.5, -0.3), (1, -1.3), (2, -1.3), (2, 1.3), (1, 1.3), (-0.5, 0.3)], 0.35)
    for y in np.linspace(-1.1, 1.1, parts.count(3, 4)):
        parts.tube([(1.8, y, 0.2), (3, y, 0.25), (2 + tine, y, 0.9)], (0.22, 0.2, 0.1))


@kind(14, "plastic", "wood")
def spatula(parts: Assembly) -> None:
    width = parts.vary(3.5, 5.5)
    slats = parts.count(3, 5)
    for y in np.linspace(-1, 1, slats) * (width / 2 - 0.3):
        parts.box((4, 0.6, 0.25), (3, y, 0))
    for x in (0.6, 5.4):
        parts.box((1.2, width, 0.25), (x, 0, 0))
    parts.tube([(0.3, 0, 0.2), (-2, 0, 1), (-4, 0, 0.9)], 0.3, STEEL)
    parts.box((7, 1.4, 1), (-7, 0, 0.1), TRIM, radius=0.6)


@kind(14, "metal", "wood", "plastic")
def whisk(parts: Assembly) -> None:
    parts.disc(parts.vary(0.6, 0.9), 6, (-6, 0, 0), turn=ALONG_X)
    x = np.array([0, 3, 5.5, 7.2, 7.8, 7.2, 5.5, 3, 0])
    out = parts.vary(1.6, 2.4) * np.array([0.1, 0.6, 1, 0.7, 0, -0.7, -1, -0.6, -0.1])
    for angle in np.linspace(0, np.pi, parts.count(3, 4), endpoint=False):
        parts.tube(np.column_stack([x, out * np.cos(angle), out * np.sin(angle)]), 0.11, STEEL)


@kind(14, "wood", "speckled")
def rolling_pin(parts: Assembly) -> None:
    half = parts.vary(3.5, 5)
    parts.disc(parts.vary(1.2, 1.9), 2 * half, (-half, 0, 0), turn=ALONG_X)
    grip = [(0.35, half), (0.7, half + 1.5), (0.6, half + 2.8), (0, half + 3)]
    for side in (-1, 1):
        parts.lathe(grip, finish=TRIM, turn=(0, 90 * side, 0), sides=8)


@kind(14, "wood", "speckled")
def cutting_board(parts: Assembly) -> None:
    parts.box((10, parts.vary(6, 9), 0.9), radius=parts.vary(0.4, 2.5))
    parts.box((3, 1.8, 0.9), (6, 0, 0))
    parts.tube(level(arc(0.9, 0, 360, 9) + np.array([8, 0]), 0.45), 0.45)


@kind(11, "wood", "metal", "speckled")
def pepper_mill(parts: Assembly) -> None:
    radii = parts.rng.uniform(1.4, 2.4, 5)
    parts.lathe([(0, 0), (2.6, 0), *zip(radii, np.linspace(1, 7, 5), strict=True), (0, 7)])
    parts.disc(2.3, 0.8, (0, 0, 7), TRIM)
    parts.tube([(0, 0, 7.8), (0, 0, 8.6), (1, 0, 8.8), (3.2, 0, 8.8)], 0.2, STEEL)
    parts.ball((1.3, 1.3, 1.5), (3.2, 0, 9.5), WOOD)


@kind(11, "metal", "plastic", "two_tone")
def toaster(parts: Assembly) -> None:
    height = parts.vary(5, 7)
    parts.box((9.6, 5.6, 0.6), finish=RUBBER, radius=1)
    parts.box((10, 6, height), (0, 0, 0.6), radius=parts.vary(0.6, 1.8))
    for y in (-1.1, 1.1):
        parts.box((7, 1, 0.05), (0, y, height + 0.6), RUBBER)
    parts.box((1, 1.6, 0.5), (5.4, 0, parts.vary(2.5, 4.5)), TRIM)
    if parts.maybe():
        parts.box((5.5, 0.7, 2), (0, 1.1, height + 0.6), CRUST)


@kind(11, "label")
def gable_carton(parts: Assembly) -> None:
    half = parts.vary(2.4, 3.4)
    height = parts.vary(6, 10)
    parts.box((2 * half, 2 * half, height))
    parts.slab([(-half, 0), (half, 0), (0, 2)], 2 * half, (0, half, height), TRIM, (90, 0, 0))
    parts.box((0.25, 2 * half, 1), (0, 0, height + 1.8), TRIM)
    parts.disc(0.8, 0.7, (half / 2, 0, height + 0.9), PAPER, (0, 35, 0))


@kind(13, "label")
def snack_bag(parts: Assembly) -> None:
    x, y = np.meshgrid(np.linspace(-1, 1, 10), np.linspace(-1, 1, 9))
    puff = parts.vary(1, 2.4) * np.sqrt((1 - y**2) * np.maximum(1 - (1.15 * x) ** 4, 0))
    puff *= parts.rng.uniform(0.8, 1.1, x.shape)
    width = parts.vary(2, 5) * (0.9 + 0.1 * x**2)
    parts.sheet(np.stack([6.5 * x, width * y, puff], axis=-1), 1.6 * puff + 0.03)


@kind(13, "label")
def squeeze_tube(parts: Assembly) -> None:
    x, y = np.meshgrid(np.linspace(0, 1, 7), np.sin(np.linspace(-1, 1, 7) * np.pi / 2))
    radius = parts.vary(1.2, 1.9)
    half = radius * np.sqrt(1 - y**2) * (1 - x ** parts.vary(0.8, 2.5))
    parts.sheet(np.stack([10 * x, radius * y * (1 + 0.5 * x), half], axis=-1), 2 * half + 0.03)
    cap = parts.vary(0.5, 1) * radius
    parts.lathe([(0, -2), (cap, -2), (cap, -0.5), (radius, 0), (0, 0)], finish=TRIM, turn=ALONG_X)


@kind(11, "label", colors=(CARDBOARD, PAPER))
def parcel(parts: Assembly) -> None:
    width = parts.vary(5, 9)
    height = parts.vary(2, 6)
    parts.box((10, width, height))
    parts.box((10.1, 1.4, height + 0.05), finish=TRIM)
    if parts.maybe():
        parts.box((1.4, width + 0.1, height + 0.06), (parts.vary(-3, 3), 0, 0), TRIM)


@kind(11, "label", "two_tone")
def tissue_box(parts: Assembly) -> None:
    height = parts.vary(3, 5)
    parts.box((11, parts.vary(5.5, 7), height))
    parts.box((6.5, 2, 0.05), (0, 0, height), RUBBER, radius=0.9)
    parts.ball((4.5, 0.9, parts.vary(4, 6)), (0, 0, height + 0.6), PAPER, lumps=0.25)


@kind(10, "label", "metal")
def flat_tin(parts: Assembly) -> None:
    width = parts.vary(5.5, 8)
    height = parts.vary(1.6, 3)
    parts.box((10.3, width + 0.3, 0.3), finish=STEEL, radius=2)
    parts.box((10, width, height), radius=2)
    parts.tube(level(arc(0.9, 0, 360, 9) + np.array([3, 0]), height + 0.1), 0.16, STEEL)


@kind(10, "metal", "plastic", colors=(STEEL, PAPER))
def blister_pack(parts: Assembly) -> None:
    columns = parts.count(3, 5)
    parts.box((2 * columns + 1, 5, 0.2), radius=0.5)
    for x in range(1 - columns, columns, 2):
        for y in (-1.2, 1.2):
            parts.ball((1.2, 1.5, 0.9 if parts.maybe() else 0.6), (x, y, 0.45), TRIM)


@kind(14, "peel", colors=(ORANGE, (0.88, 0.82, 0.65)))
def carrot(parts: Assembly) -> None:
    x = np.linspace(0, 10, 7)
    radii = parts.vary(1, 1.6) * np.array([0.7, 1, 0.95, 0.8, 0.65, 0.45, 0.1])
    parts.tube(np.column_stack([x, parts.rng.normal(0, 0.1, 7), radii]), radii)
    for y in np.linspace(-1, 1, parts.count(3, 5)):
        tip = (-parts.vary(2, 4), 1.5 * y, parts.vary(0.5, 2.5))
        parts.tube([(0, 0.2 * y, 1), tip], (0.15, 0.3), LEAF)


@kind(8, "peel", colors=(RED, YELLOW, GREEN, ORANGE))
def bell_pepper(parts: Assembly) -> None:
    height = parts.vary(6, 8)
    for x, y in polygon([1.3] * parts.count(3, 4)):
        parts.ball((4.2, 4.2, height), (x, y, 0), lumps=0.04)
    parts.tube([(0, 0, 2), (0.1, 0, height / 2 + 0.5), (0.8, 0, height / 2 + 1.2)], 0.4, LEAF)


@kind(9, "peel", colors=(ORANGE, (0.2, 0.33, 0.16), (0.9, 0.86, 0.72)))
def pumpkin(parts: Assembly) -> None:
    height = parts.vary(2.4, 3.6)
    profile = arc(1, -90, 90, 8) * (4, height)
    parts.lathe(profile, sides=2 * parts.count(8, 12), flutes=0.07)
    parts.tube([(0, 0, height - 0.3), (0.3, 0, height + 1.3)], (0.7, 0.35), WOOD)


@kind(8, "peel", colors=(YELLOW, GREEN, ORANGE))
def citrus(parts: Assembly) -> None:
    length = parts.vary(3, 4)
    profile = arc(1, -90, 90, 10) * (2.9, length)
    profile[[0, -1], 1] *= parts.vary(1, 1.18)
    parts.lathe(profile, turn=ALONG_X)
    if parts.maybe():
        parts.ball((3, 1.5, 0.2), (length + 0.6, 0.6, 0.4), LEAF, (20, -20, 40))


@kind(11, "peel", colors=(PURPLE, (0.6, 0.72, 0.3), (0.5, 0.12, 0.2)))
def grapes(parts: Assembly) -> None:
    for row, count in enumerate((4, 4, 3, 2, 1)):
        for y, z in polygon([0.36 * count] * count) + parts.rng.normal(0, 0.2, (count, 2)):
            parts.ball((2.2, 2, 2), (1.6 * row + parts.vary(-0.4, 0.4), y, z + 0.35 * count))
    parts.tube([(0, 0, 1.5), (-2, 0, 1.8), (-2.8, 0.6, 2)], 0.2, WOOD)


@kind(12, "speckled", colors=(LEAF, (0.15, 0.33, 0.15), (0.88, 0.85, 0.7)))
def broccoli(parts: Assembly) -> None:
    stalk = (0.55, 0.68, 0.35)
    parts.tube([(-parts.vary(4, 6), 0, -1), (0, 0, 0)], 1, stalk)
    for y, z in [(0, 0), *polygon([2] * parts.count(4, 6))]:
        parts.ball((3, 3.2, 3.2), (3 - 0.5 * np.hypot(y, z), y, z), lumps=0.12)
        parts.tube([(-1, 0, 0), (2, y, z)], 0.5, stalk)


@kind(9, "peel", "speckled", colors=(CARDBOARD, (0.6, 0.33, 0.3), (0.8, 0.68, 0.42)))
def potato(parts: Assembly) -> None:
    parts.ball((9, parts.vary(4.5, 6.5), parts.vary(4, 5)), lumps=parts.vary(0.04, 0.1))


@kind(9, "speckled", "plastic")
def doughnut(parts: Assembly) -> None:
    thick = parts.vary(1.2, 1.7)
    parts.lathe(arc(thick, -180, 180, 9) + np.array([3, 0]), finish=CRUST, sides=16)
    parts.lathe(arc(thick + 0.12, parts.vary(0, 30), 170, 5) + np.array([3, 0]), sides=16)


@kind(13, "peel", "speckled", colors=(CRUST, (0.5, 0.32, 0.17)))
def loaf(parts: Assembly) -> None:
    width = parts.vary(4, 8)
    parts.ball((13, width, 4.4), lumps=0.02)
    for x in np.linspace(-3, 3, parts.count(3, 4)):
        z = 2.2 * np.sqrt(1 - (x / 6.5) ** 2) - 0.5
        parts.ball((0.9, 0.6 * width, 1.3), (x, 0, z), (0.92, 0.82, 0.6), (0, 0, 25))


KITCHEN = (
    *(spoon, fork, spatula, whisk, rolling_pin, cutting_board, pepper_mill, toaster),
    *(gable_carton, snack_bag, squeeze_tube, parcel, tissue_box, flat_tin, blister_pack),
    *(carrot, bell_pepper, pumpkin, citrus, grapes, broccoli, potato, doughnut, loaf),
)
