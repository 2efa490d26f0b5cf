"""Toys, figurines, and things with no regular shape."""

import numpy as np

from invar.sim.objects.assembly import (
    ALONG_X,
    ALONG_Y,
    MAIN,
    PAPER,
    RUBBER,
    STEEL,
    TRIM,
    WOOD,
    Assembly,
    Finish,
    kind,
)
from invar.sim.objects.surfaces import arc, polygon

PAINTS = ((0.85, 0.15, 0.12), (0.95, 0.78, 0.1), (0.1, 0.35, 0.8), (0.15, 0.6, 0.25), PAPER)


def _paint(parts: Assembly) -> Finish:
    return PAINTS[parts.count(0, len(PAINTS) - 1)]


@kind(11, "metal", "plastic", "label")
def toy_robot(parts: Assembly) -> None:
    width = parts.vary(3.6, 5)
    legs = parts.vary(2, 3.5)
    parts.box((3, width, 4), (0, 0, legs), radius=0.4)
    parts.box((2.4, 2.8, 2.2), (0, 0, legs + 4), TRIM)
    parts.disc(0.12, 1.2, (0, 0, legs + 6.2), STEEL)
    for side in (-1, 1):
        y = side * (width / 2 + 0.5)
        parts.box((1.3, 1.3, legs), (0, 1.1 * side, 0), STEEL)
        parts.box((3.2, 1.7, 0.8), (0.3, 1.1 * side, 0), TRIM)
        parts.box((1, 1, 3.4), (0, y, legs + 3.3), TRIM, (0, parts.vary(20, 180), 0))
        parts.disc(0.35, 0.15, (1.2, 0.7 * side, legs + 5.3), PAPER, ALONG_X)


@kind(13, "plastic", "two_tone", "wood")
def airplane(parts: Assembly) -> None:
    body = [(0, -6), (0.5, -5.5), (1.2, 0), (1.2, 3.5), (0.7, 5), (0, 5.5)]
    parts.lathe(body, turn=ALONG_X, sides=10)
    sweep = parts.vary(0, 3)
    span = parts.vary(4.5, 7)
    wing = np.array([(2.5, 0), (1.5 - sweep, span), (0.2 - sweep, span), (-0.8, 0)])
    for outline in (wing, wing[::-1] * (1, -1)):
        parts.slab(outline, 0.3, (0, 0, -0.6), TRIM)
        parts.slab(0.4 * outline, 0.25, (-5, 0, 0), TRIM)
    parts.slab(0.45 * wing, 0.25, (-5, 0.12, 0), TRIM, (90, 0, 0))
    parts.ball((2.6, 1.3, 1.3), (2.5, 0, 1), RUBBER)


@kind(12, "label", "two_tone", "metal")
def rocket(parts: Assembly) -> None:
    radius = parts.vary(1.4, 2.2)
    top = parts.vary(6, 8.5)
    parts.lathe([(0, 0), (0.75 * radius, 0), (radius, 3), (0.85 * radius, top)])
    parts.lathe([(0.85 * radius, top), (0.55 * radius, top + 1.6), (0, top + 3)], finish=TRIM)
    fin = [(1, 0.5), (radius + 2, 0), (radius + 1.6, 2), (1, 4)]
    for angle in np.linspace(0, 360, parts.count(3, 4), endpoint=False):
        parts.slab(fin, 0.3, finish=TRIM, turn=(90, 0, angle))


@kind(12, "wood", "plastic")
def sailboat(parts: Assembly) -> None:
    beam = parts.vary(1.8, 2.8)
    mast = parts.vary(6, 10)
    parts.slab([(-5, -0.8 * beam), (1.5, -beam), (6, 0), (1.5, beam), (-5, 0.8 * beam)], 1.8)
    parts.disc(0.2, mast, (1, 0, 1.8), WOOD)
    sail = [(0, 0), (5, 0), (0, mast - 1)]
    parts.slab(sail, 0.1, (1, 0, 2.6), PAPER, (90, 0, parts.vary(150, 210)))
    parts.slab(0.8 * np.array(sail), 0.1, (1.3, 0, 2.4), TRIM, (90, 0, 0))


@kind(12, "wood", "plastic")
def locomotive(parts: Assembly) -> None:
    cab = parts.vary(3.6, 5)
    parts.box((11, 3.8, 0.9), (0, 0, 1), TRIM)
    parts.disc(parts.vary(1.3, 1.8), 6.5, (-1.5, 0, 3.2), turn=ALONG_X)
    parts.box((3.6, 3.8, cab), (-3.3, 0, 1.9))
    parts.box((4.4, 4.4, 0.5), (-3.3, 0, 1.9 + cab), _paint(parts))
    parts.lathe([(0.5, 0), (0.9, 2.4), (0, 2.4)], (3.5, 0, 4.2), RUBBER, sides=8)
    for x in np.linspace(-3.6, 3.6, parts.count(2, 3)):
        parts.disc(1.3, 4.8, (x, -2.4, 1.3), RUBBER, ALONG_Y)


@kind(9, "plastic")
def bricks(parts: Assembly) -> None:
    for layer in range(parts.count(2, 4)):
        finish = _paint(parts) if layer else MAIN
        studs = parts.count(2, 4) if layer else 5
        start = parts.count(0, 5 - studs)
        parts.box(
            (1.6 * studs, 3.2, 1.9), (1.6 * start + 0.8 * (studs - 1), 0, 1.9 * layer), finish
        )
        for x in 1.6 * (start + np.arange(studs)):
            for y in (-0.8, 0.8):
                at = (x, y, 1.9 * layer + 1.9)
                parts.lathe([(0.5, 0), (0.5, 0.35), (0, 0.35)], at, finish, sides=8)


@kind(10, "wood", "plastic")
def stacking_rings(parts: Assembly) -> None:
    rings = parts.count(2, 5)
    parts.disc(4, 0.8)
    parts.disc(0.7, 9)
    for index in range(rings):
        profile = arc(0.8, -90, 90, 5) + np.array([2.8 - 0.45 * index, 0])
        parts.lathe([(0, -0.8), *profile, (0, 0.8)], (0, 0, 1.6 + 1.55 * index), _paint(parts))


@kind(9, "wood", "plastic", "speckled")
def chess_piece(parts: Assembly) -> None:
    neck = parts.vary(4.5, 7)
    waist = parts.vary(0.6, 1.2)
    stem = [(0, 0), (2.5, 0), (2.5, 0.7), (1.5, 1.6), (waist, neck - 0.6), (1.6, neck), (0, neck)]
    parts.lathe(stem)
    if parts.maybe():
        parts.ball((2.6, 2.6, parts.vary(2.6, 3.8)), (0, 0, neck + 1.1))
    else:
        parts.lathe([(1, neck), (1.7, neck + 2), (1, neck + 1.8), (0, neck + 1)], flutes=0.15)


@kind(11, "fabric", "plastic")
def snowman(parts: Assembly) -> None:
    belly = parts.vary(5, 6.5)
    parts.ball((belly, belly, 5), (0, 0, 2.5))
    parts.ball((3.8, 3.8, 3.6), (0, 0, 6.2))
    parts.disc(1.8, 0.7, (0, 0, 4.5), TRIM)
    hat = 7.6 + parts.vary(1, 2.4)
    parts.lathe([(0, 7.4), (2.2, 7.4), (1.3, 7.7), (1.3, hat), (0, hat)], finish=RUBBER)
    parts.tube([(1.6, 0, 6.2), (3.2, 0, 6.1)], (0.35, 0.05), (0.93, 0.48, 0.08))
    for side in (-1, 1):
        parts.tube([(0, 2 * side, 3.5), (0, 4.5 * side, parts.vary(3, 6))], 0.18, WOOD)


@kind(11, "speckled", "fabric", "two_tone")
def turtle(parts: Assembly) -> None:
    parts.lathe([(0, 0), *arc(1, 0, 90, 5) * (3.6, parts.vary(2, 3.4))], (0, 0, 0.6))
    parts.ball((3, 1.9, 1.8), (4.4, parts.vary(-0.8, 0.8), 1.5), TRIM)
    for angle in np.array([50, 135, 225, 310]) + parts.rng.uniform(-12, 12, 4):
        parts.ball((3.4, 1.6, 1), (*arc(3.6, angle, 0, 1)[0], 0.5), TRIM, (0, 0, angle))


@kind(12, "speckled", "two_tone", "fabric")
def fish(parts: Assembly) -> None:
    depth = parts.vary(3, 6)
    tail = parts.vary(1.5, 3)
    parts.ball((9, depth, 2.4))
    parts.slab([(-3.5, 0), (-7, tail), (-6, 0), (-7, -tail)], 0.4, finish=TRIM)
    parts.slab([(2, 0), (-1.5, depth / 2 + 1.3), (-2, 0), (-1, -depth / 2 - 0.8)], 0.3, finish=TRIM)
    parts.ball((0.8, 0.8, 0.5), (2.8, 0.3, 0.85), RUBBER)


@kind(11, "speckled", "plastic", "fabric")
def starfish(parts: Assembly) -> None:
    thick = parts.vary(0.9, 1.4)
    for x, y in polygon([1] * parts.count(5, 7)):
        curl = parts.vary(-1.5, 1.5)
        path = [(0, 0, thick), (2.5 * x, 2.5 * y, 0.8), (5 * x - curl * y, 5 * y + curl * x, 0.3)]
        parts.tube(path, (thick, 0.8, 0.25))


@kind(13, "fabric")
def rag(parts: Assembly) -> None:
    x, y = np.meshgrid(np.linspace(-1, 1, 11), np.linspace(-1, 1, 10))
    flat = np.stack([x, y], axis=-1)
    folds = np.sin(flat @ parts.rng.normal(0, 3.2, (2, 5)) + parts.rng.uniform(0, 7, 5))
    height = parts.vary(0.5, 1.1) * np.abs(folds).sum(axis=-1) * (1.1 - np.maximum(x**2, y**2))
    gathered = flat * (6, parts.vary(3.5, 6)) + 0.7 * folds[..., :2]
    parts.sheet(np.dstack([gathered, height]), 0.15)


@kind(13, "fabric", "speckled")
def glove(parts: Assembly) -> None:
    spread = parts.vary(1, 1.7)
    parts.box((6, 5.6, 1.6), radius=1.3)
    parts.box((parts.vary(1.5, 3.5), 4.8, 1.5), (-3.4, 0, 0), TRIM, radius=0.5)
    for y in (-2.1, -0.7, 0.7, 2.1):
        tip = 7.5 - 0.5 * abs(y)
        lift = parts.vary(0.6, 1.6)
        path = [(2, y, 0.8), (tip - 0.5, spread * y, lift), (tip, spread * y, lift)]
        parts.tube(path, (0.75, 0.65, 0.35))
    parts.tube([(-1, 2, 0.8), (1, 4, 0.8), (2.8, parts.vary(4, 5.5), 0.7)], (0.8, 0.75, 0.5))


@kind(7, "label", "plastic")
def crumpled_paper(parts: Assembly) -> None:
    for _ in range(parts.count(3, 5)):
        turn = parts.rng.uniform(0, 180, 3)
        parts.ball((4, 3.5, 3), parts.rng.normal(0, 0.6, 3) * (1, 1, 0.4), turn=turn, lumps=0.3)


@kind(8, "speckled", colors=((0.5, 0.49, 0.47), (0.25, 0.25, 0.26), (0.68, 0.6, 0.5)))
def rock(parts: Assembly) -> None:
    parts.ball((8, parts.vary(5, 8), parts.vary(3, 5)), lumps=parts.vary(0.08, 0.2))


@kind(10, "plastic", "two_tone", "speckled")
def clay(parts: Assembly) -> None:
    at = np.zeros(3)
    for index in range(parts.count(2, 4)):
        parts.ball(parts.rng.uniform(3, 6, 3), at, index % 2, lumps=0.18)
        at = at + parts.rng.uniform(-2.5, 2.5, 3) * (1, 1, 0.2)


TOYS = (
    *(toy_robot, airplane, rocket, sailboat, locomotive, bricks, stacking_rings, chess_piece),
    *(snowman, turtle, fish, starfish, rag, glove, crumpled_paper, rock, clay),
)
