"""Pick up a cup of beads from the side, and pour them into a bowl."""

import mujoco
import numpy as np
from mink import SO3

from invar.sim.objects.household import COLORS
from invar.sim.objects.shapes import Primitive
from invar.sim.robots.control import UP, Controllers, Motion
from invar.sim.tasks.bodies import touching
from invar.sim.tasks.grasp import in_hand
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

POURED_SHARE = 0.8
BEAD_RADIUS = 0.009  # m
# Least and greatest (x, y), in meters. The hand comes from the right, so the cup is on that side.
CUP_AREA = ((-0.02, -0.2), (0.18, -0.02))
BOWL_AREA = ((-0.04, 0.0), (0.16, 0.22))
APART = 0.2  # m, which leaves the open hand room between them

APPROACH = np.radians(80)  # from the x axis
SIDE_TILT = np.radians(72)  # short of level, so that the wrist clears the table
LOWEST_GRIP = 0.075  # m, at which the ring finger clears the table
# The cup's lean (rad), its lip's height over the bowl's rim (m), and the speed of getting there.
POURING = ((1.0, 0.14, 0.5), (2.2, 0.06, 0.25))


def cup(shape: Primitive) -> None:
    shape.vessel((2.7, 0), (3.1, 11.5))


def bowl(shape: Primitive) -> None:
    shape.vessel((5.2, 0), (7, 2), (7.6, 5))


class Pour(Task):
    """Succeeds once most of the beads are in the upright bowl, with the cup still in the hand."""

    ROBOTS = ("allegro",)
    FOR_TRANSFER = True

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        cup_at = bowl_at = np.zeros(2)
        while np.linalg.norm(cup_at - bowl_at) < APART:
            cup_at = rng.uniform(*CUP_AREA)
            bowl_at = rng.uniform(*BOWL_AREA)
        self.cup = table.add(cup, table.reserve(cup_at, 0.12))
        self.bowl = table.add(bowl, table.reserve(bowl_at, 0.12))
        color = rng.choice(COLORS)
        self.beads = [_add_bead(table, cup_at, n, color) for n in range(rng.integers(6, 9))]
        table.reserve(cup_at - 0.12 * _direction(APPROACH)[:2], 0.12)  # This is the hand's way in.
        table.scatter(int(rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        beads = np.array([data.body(bead).xpos for bead in self.beads])
        poured = _inside(data, self.bowl, beads) & ~_inside(data, self.cup, beads)
        held = in_hand(touching(data, self.cup) - set(self.beads))
        standing = data.body(self.bowl).xmat[8] > 0.95 and "table" in touching(data, self.bowl)
        return held and bool(standing and poured.mean() >= POURED_SHARE)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        (arm,) = arms
        held = data.body(self.cup)
        forward = _direction(APPROACH)
        upright = arm.down(APPROACH, SIDE_TILT)
        (radius, height) = _rim(data, self.cup)
        grip = held.xpos + 0.01 * forward + max(0.55 * height, LOWEST_GRIP) * UP
        yield from arm.move(held.xpos - 0.11 * forward + (height + 0.09) * UP, upright, speed=0.5)
        yield from arm.move(grip, speed=0.5)
        yield from arm.wait(0.1)
        yield from arm.hand("wrap", 0.6)
        yield from arm.move(grip + 0.11 * UP, speed=0.6)

        # Tip the cup over the fingers: over the thumb, the wrist would swing down onto the table.
        # It has shifted in the hand, so steer by its lip and its axis as they are now.
        outwards = np.cross(forward, UP)
        axis = held.xmat[2::3]
        lip = held.xpos + height * axis + radius * outwards - data.site(arm.arm.tool).xpos
        lean = np.arctan2(axis @ outwards, axis @ UP)
        aim = data.body(self.bowl).xpos + _rim(data, self.bowl)[1] * UP - 0.025 * outwards
        for angle, above, speed in POURING:
            turn = SO3.exp((angle - lean) * forward)
            yield from arm.move(aim + above * UP - turn @ lip, turn @ upright, speed)
        yield from arm.wait(1)


def _direction(heading: float) -> np.ndarray:
    return np.array([np.cos(heading), np.sin(heading), 0])


def _add_bead(table: Tabletop, place: np.ndarray, number: int, color: np.ndarray) -> str:
    """Add a bead. They start in a spiral, from which they drop to the bottom of the cup."""
    position = np.append(place, 0.02 + 0.007 * number) + 0.011 * _direction(2.2 * number)
    body = table.spec.worldbody.add_body(name=f"bead_{number}", pos=position)
    body.add_freejoint()
    # Its contacts are stiff, or a falling bead would pass through a thin wall.
    body.add_geom(
        size=(BEAD_RADIUS, 0, 0), rgba=color, solref=(0.01, 1), friction=(0.4, 0, 0), priority=1
    )
    return body.name


def _outline(data: mujoco.MjData, vessel: str) -> np.ndarray:
    """The vertices of a vessel's visible mesh, in its body's frame."""
    model = data.model
    geom = model.geom(model.body(vessel).geomadr[0])
    mesh = model.mesh(geom.dataid[0])
    vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    return geom.pos + vertices @ SO3(geom.quat).as_matrix().T


def _rim(data: mujoco.MjData, vessel: str) -> tuple[float, float]:
    """The radius and the height of a vessel's rim (m)."""
    radius, _, height = _outline(data, vessel).max(axis=0)
    return radius, height


def _inside(data: mujoco.MjData, vessel: str, points: np.ndarray) -> np.ndarray:
    body = data.body(vessel)
    (radius, height) = _rim(data, vessel)
    x, y, z = ((points - body.xpos) @ body.xmat.reshape(3, 3)).T
    return (np.hypot(x, y) < radius) & (z > 0) & (z < height)
