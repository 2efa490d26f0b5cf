"""Tools, hardware, electronics and stationery."""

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
    kind,
)
from invar.sim.objects.surfaces import arc, level, polygon

METALS = (STEEL, (0.45, 0.46, 0.48), (0.75, 0.62, 0.3), (0.2, 0.2, 0.22))


@kind(14, "metal", colors=METALS)
def wrench(parts: Assembly) -> None:
    reach = parts.vary(4.5, 6.5)
    jaw = parts.vary(1, 1.5)
    parts.box((2 * reach, parts.vary(1, 1.6), 0.7), radius=0.3)
    parts.tube(level(arc(jaw, 50, 310, 8) + np.array([reach + jaw, 0]), 0.5), 0.55)
    gap = 50 * parts.maybe()
    parts.tube(level(arc(1, gap - 180, 180 - gap, 9) - (reach + 1, 0), 0.45), 0.45)


@kind(14, "plastic", "two_tone")
def pliers(parts: Assembly) -> None:
    spread = parts.vary(1.4, 3)
    nose = parts.vary(2.5, 5)
    for side in (-1, 1):
        path = [(-1, 0.6 * side, 0), (-4, 0.85 * spread * side, 0), (-9, spread * side, 0)]
        parts.tube(path, 0.6)
        jaw = [(-1.5, -0.7 * side, 0), (1, 0.6 * side, 0), (nose, 0.25 * spread * side, 0)]
        parts.tube(jaw, (0.45, 0.6, 0.2), STEEL)
    parts.disc(0.9, 1.2, (0, 0, -0.6), STEEL)


@kind(14, "plastic")
def scissors(parts: Assembly) -> None:
    opening = parts.vary(2, 22)
    blade = parts.vary(6, 9)
    for side in (-1, 1):
        outline = [(-2.5, -0.4), (1, -0.6), (blade, 0), (1, 0.6), (-2.5, 0.4)]
        parts.slab(outline, 0.2, (0, 0, 0.1 * side - 0.1), STEEL, (0, 0, opening * side))
        center = (-4.2, -side * (1.3 + opening / 18))
        parts.tube(level(arc(1.15, 0, 360, 11) * (parts.vary(1.3, 1.8), 1) + center, 0), 0.4)


@kind(12, "metal", "plastic")
def clamp(parts: Assembly) -> None:
    throat = parts.vary(3, 5)
    frame = [(-3, 0), (-3, throat - 1), (-2, throat), (2, throat), (3, throat - 1), (3, 0)]
    parts.tube(level(np.array(frame), 0), 0.7)
    tip = parts.vary(-2, 1.5)
    parts.disc(0.35, 7, (tip, 0.3, 0), STEEL, ALONG_X)
    parts.disc(0.7, 0.4, (tip, 0.3, 0), STEEL, ALONG_X)
    parts.disc(0.2, 4, (tip + 6.6, -1.7, 0), TRIM, ALONG_Y)


@kind(9, "label", "two_tone")
def tape_measure(parts: Assembly) -> None:
    height = parts.vary(2.5, 3.6)
    parts.box((6, 6, height), radius=parts.vary(1.5, 2.8))
    parts.disc(parts.vary(1.2, 2), 0.15, (0, 0, height), TRIM)
    out = parts.vary(3.5, 7)
    parts.box((out, 0.15, 1.6), (out / 2, -2.7, 0.5), (0.92, 0.8, 0.15))
    parts.box((0.15, 0.8, 1.6), (out, -3, 0.5), STEEL)


@kind(8, "metal", colors=METALS)
def bolt(parts: Assembly) -> None:
    length = parts.vary(5, 9)
    parts.slab(polygon([1.6] * 6), 1.1, turn=ALONG_X)
    thread = [(0.85 - 0.2 * (i % 2), z) for i, z in enumerate(np.linspace(1, length, 15))]
    parts.lathe([*thread, (0, length)], turn=ALONG_X, sides=8)
    parts.slab(polygon([1.6] * 6), 1, (parts.vary(0.5, 0.85) * length, 0, 0), turn=ALONG_X)


@kind(8, "metal", "plastic")
def gear(parts: Assembly) -> None:
    root = parts.vary(3, 3.5)
    height = parts.vary(0.8, 2)
    parts.slab(polygon([4, 4, root, root] * parts.count(7, 13)), height)
    hub = height + parts.vary(0.3, 1.6)
    parts.lathe([(1.5, height), (1.5, hub), (0.8, hub), (0.8, height)], finish=TRIM)


@kind(9, "metal", "plastic")
def bracket(parts: Assembly) -> None:
    width = parts.vary(3, 6)
    height = parts.vary(3, 7)
    parts.box((8, width, 0.4))
    parts.box((0.4, width, height), (-3.8, 0, 0))
    parts.slab([(0, 0), (3, 0), (0, 0.7 * height)], 0.4, (-3.7, 0.2, 0.3), turn=(90, 0, 0))
    for x in np.linspace(3, 0.5, parts.count(1, 3)):
        parts.disc(0.45, 0.05, (x, 0, 0.4), RUBBER)


@kind(10, "plastic", "label")
def pipe_fitting(parts: Assembly) -> None:
    radius = parts.vary(1.1, 1.7)
    bend = parts.vary(45, 150)
    parts.tube(level(arc(4, 0, bend, 7), 0), radius)
    socket = [(radius, 0), (radius + 0.3, 0), (radius + 0.3, 2), (radius - 0.1, 2), (radius, 0)]
    parts.lathe(socket, (4, 0.2, 0), TRIM, (90, 0, 0))
    parts.lathe(socket, (*arc(4, bend - 3, 0, 1)[0], 0), TRIM, (-90, 0, bend))


@kind(14, "wood", "plastic")
def trowel(parts: Assembly) -> None:
    width = parts.vary(1.8, 3.2)
    tip = parts.vary(0.1, 1) * width
    parts.slab([(0, -width), (7, -tip), (7, tip), (0, width), (-1, 0)], 0.2, finish=STEEL)
    parts.tube([(0.5, 0, 0.2), (-1, 0, 1), (-2.5, 0, 1)], 0.3, STEEL)
    parts.tube([(-2.3, 0, 1), (-4, 0, 1), (-7.5, 0, 1), (-8, 0, 1)], (0.6, 0.9, 1, 0.6))


@kind(14, "plastic", "speckled")
def remote(parts: Assembly) -> None:
    width = parts.vary(3.6, 5)
    parts.box((14, width, 1.6), radius=parts.vary(0.5, 1.6))
    for x in np.linspace(-5.3, 1, parts.count(3, 5)):
        for y in (-0.26, 0, 0.26):
            parts.box((0.8, 0.7, 0.25), (x, y * width, 1.6), TRIM)
    parts.disc(1.2, 0.25, (3.4, 0, 1.6), STEEL)
    parts.disc(0.4, 0.25, (5.7, 0.7, 1.6), (0.8, 0.1, 0.1))


@kind(12, "plastic", "metal")
def calculator(parts: Assembly) -> None:
    width = parts.vary(6.5, 9)
    parts.box((12, width, 1.1), radius=0.7)
    parts.box((2.2, width - 1.6, 0.1), (4, 0, 1.1), (0.55, 0.62, 0.52))
    for x in np.linspace(-4.8, 1.5, parts.count(4, 5)):
        for y in np.linspace(-0.33, 0.33, 4):
            parts.box((1, 1.1, 0.25), (x, y * width, 1.1), TRIM if y > 0.3 else PAPER)


@kind(13, "plastic", "two_tone")
def gamepad(parts: Assembly) -> None:
    splay = parts.vary(5, 30)
    parts.box((10, 5, 2.4), radius=1.8)
    for side in (-1, 1):
        parts.ball(
            (3.4, parts.vary(7, 7.5), 2.8), (4.3 * side, -1.8, 1.3), turn=(0, 0, splay * side)
        )
        parts.disc(0.75, 0.9, (1.5 * side, -1.1, 2.4), RUBBER)
    for x, y in polygon([0.8] * 4):
        parts.disc(0.35, 0.4, (3.4 + x, 0.7 + y, 2.4), TRIM)
    parts.box((2, 0.6, 0.35), (-3.4, 0.7, 2.4), RUBBER)
    parts.box((0.6, 2, 0.35), (-3.4, 0.7, 2.4), RUBBER)


@kind(13, "plastic", "fabric")
def headphones(parts: Assembly) -> None:
    span = parts.vary(4, 5.5)
    pad = parts.vary(2, 3)
    parts.tube(level(arc(span, -15, 195, 11) * (1, 1.3), 0), parts.vary(0.35, 0.7))
    for side in (-1, 1):
        parts.disc(pad, 1.2, (side * (span - 0.8), -3, 0), MAIN, (0, 90 * side, 0))
        parts.ball((1.6, 2 * pad, 2 * pad), (side * (span - 1.2), -3, 0), RUBBER)


@kind(10, "label", "speckled", colors=((0.1, 0.4, 0.2), (0.1, 0.25, 0.55), (0.6, 0.1, 0.1)))
def circuit_board(parts: Assembly) -> None:
    width = parts.vary(5, 8)
    parts.box((10, width, 0.3), radius=0.3)
    for x, y in parts.rng.uniform(-0.36, 0.36, (parts.count(6, 11), 2)) * (10, width):
        if parts.maybe():
            parts.box((parts.vary(0.8, 2), parts.vary(0.6, 1.5), 0.3), (x, y, 0.3), RUBBER)
        else:
            parts.disc(parts.vary(0.3, 0.5), parts.vary(0.5, 1.3), (x, y, 0.3), TRIM)
    parts.box((2, 1.5, 1.3), (4.3, 1, 0.3), STEEL)


@kind(12, "plastic", "fabric")
def cable(parts: Assembly) -> None:
    angle = np.linspace(0, parts.vary(8, 13), 30)
    radius = 4 + 0.9 * np.sin(parts.vary(0.5, 1.6) * angle + parts.vary(0, 6))
    x = radius * np.cos(angle) + parts.vary(0, 0.35) * angle
    path = np.column_stack([x, radius * np.sin(angle), 0.04 * angle])
    parts.tube(path, parts.vary(0.2, 0.35))
    for end, before in (path[[0, 1]], path[[-1, -2]]):
        step = (end - before) / np.linalg.norm(end - before)
        parts.tube([end, end + 1.6 * step], 0.5, TRIM)
        parts.tube([end + 1.6 * step, end + 2.4 * step], 0.3, STEEL)


@kind(13, "plastic", "metal")
def router(parts: Assembly) -> None:
    parts.box((11, parts.vary(6.5, 8), 2), radius=parts.vary(0.4, 2))
    for x in np.linspace(-4, 4, parts.count(2, 4)):
        parts.disc(0.3, parts.vary(6, 8), (x, 3, 1), TRIM, (parts.vary(-20, 0), 4 * x, 0))
    for x in range(parts.count(3, 6)):
        parts.box((0.4, 0.3, 0.05), (x - 3, -2, 2), (0.3, 0.95, 0.4))


@kind(10, "plastic", "metal")
def alarm_clock(parts: Assembly) -> None:
    depth = parts.vary(2.5, 4)
    parts.disc(3.6, depth, (0, -depth / 2, 4), turn=ALONG_Y)
    parts.disc(3.1, 0.1, (0, -depth / 2 - 0.1, 4), PAPER, ALONG_Y)
    for hand in (1.8, 2.7):
        parts.box((0.3, 0.1, hand), (0, -depth / 2 - 0.15, 4), RUBBER, (0, parts.vary(0, 360), 0))
    bell = parts.vary(2.4, 3.4)
    for side in (-1, 1):
        parts.ball((bell, bell, 1.6), (2.3 * side, 0, 7.6), TRIM, (0, 32 * side, 0))
        parts.box((0.7, depth, 1.6), (2.2 * side, 0, 0), STEEL)


@kind(13, "label", "two_tone")
def marker(parts: Assembly) -> None:
    radius = parts.vary(0.6, 1.05)
    cap = parts.vary(3, 5)
    parts.disc(radius, 10, turn=ALONG_X)
    parts.disc(radius + 0.1, cap, (9, 0, 0), TRIM, ALONG_X)
    parts.box((0.8 * cap, 0.35, 0.3), (8.6 + cap / 2, 0, radius + 0.1), TRIM)


@kind(14, "plastic", "wood")
def pencils(parts: Assembly) -> None:
    for index in range(parts.count(2, 4)):
        length = parts.vary(8, 13)
        at = (parts.vary(-1, 1), 1.3 * index, 0)
        turn = (0, 90, index * parts.vary(3, 6))
        parts.slab(polygon([0.5] * 6), length, at, index % 2, turn)
        parts.lathe([(0.48, length), (0.12, length + 1.3)], at, WOOD, turn, sides=6)
        parts.lathe([(0.12, length + 1.3), (0, length + 1.8)], at, RUBBER, turn, sides=6)


@kind(13, "plastic", "wood", "metal")
def set_square(parts: Assembly) -> None:
    outer = np.array([(0, 0), (12, 0), (0, parts.vary(6.5, 12))])
    inner = outer + parts.vary(0.45, 0.65) * (outer.mean(axis=0) - outer)
    for here, after in ((0, 1), (1, 2), (2, 0)):
        parts.slab([outer[here], outer[after], inner[after], inner[here]], 0.35)


@kind(8, "plastic", "fabric", "label")
def tape_roll(parts: Assembly) -> None:
    core = parts.vary(2.2, 3.3)
    height = parts.vary(1.2, 4.5)
    parts.lathe([(core, 0), (4, 0), (4, height), (core, height)], sides=20)
    lining = [(core, height), (core - 0.2, height), (core - 0.2, 0), (core, 0)]
    parts.lathe(lining, finish=(0.7, 0.58, 0.42), sides=20)


@kind(13, "wood", "plastic")
def clipboard(parts: Assembly) -> None:
    width = parts.vary(8, 10)
    parts.box((13, width, 0.4), radius=0.6)
    parts.box((11, width - 1.2, 0.15), (-0.4, 0, 0.4), PAPER, (0, 0, parts.vary(-4, 4)))
    parts.box((1.6, 4, 0.7), (5.2, 0, 0.4), STEEL, radius=0.4)
    for x in range(parts.count(2, 7)):
        parts.box((0.2, parts.vary(3, 6), 0.03), (3 - 1.2 * x, 0, 0.55), TRIM)


@kind(13, "plastic")
def glasses(parts: Assembly) -> None:
    height = parts.vary(1.5, 2.3)
    rim = parts.vary(0.2, 0.35)
    for side in (-1, 1):
        x, z = (arc(1, 0, 360, 11) * (2.5, height)).T
        parts.tube(np.column_stack([x + 3.2 * side, 0 * x, z]), rim)
        parts.ball((4.9, 0.3, 2 * height), (3.2 * side, 0, 0), RUBBER)
        end = side * parts.vary(1, 5.7)
        parts.tube([(5.7 * side, 0, 0.5), (end, 8, 0.3), (end, 10, -height)], rim)
    parts.tube([(-0.8, 0, 0.5), (0, 0, 0.9), (0.8, 0, 0.5)], rim)


WORKSHOP = (
    *(wrench, pliers, scissors, clamp, tape_measure, bolt, gear, bracket, pipe_fitting, trowel),
    *(remote, calculator, gamepad, headphones, circuit_board, cable, router, alarm_clock),
    *(marker, pencils, set_square, tape_roll, clipboard, glasses),
)
