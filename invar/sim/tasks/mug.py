"""Stand up a mug that lies on its side."""

import math
from typing import NamedTuple

import mink
import mujoco
import numpy as np

from invar.sim.objects.shapes import WALL_PANELS, Primitive
from invar.sim.robots.control import UP, Controllers, IKController, Motion, together
from invar.sim.tasks.bodies import at_rest, touching
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

MAX_LEAN = np.radians(10)
HAND_ROOM = 0.13  # the radius kept free around the mug (m)
# The wrist is bent up from here on, and so never crosses its singularity on the way into the mug.
LOOK_PITCH = np.radians(10)  # of the fingers, below the horizontal
LOOK_DISTANCE = 0.12  # from the mug's center (m)
LOOK_HEIGHT = 0.11  # m
LOOK_ERROR = 0.012  # the standard deviation of the aim (m)
WAIT_DISTANCE = 0.2  # of the idle hand from the table's center (m)
WAIT_HEIGHT = 0.17  # m
PITCH = np.radians(25)  # as they enter the mug
TURN_SHARE = 0.85  # The hand turns only this much of the way to the mug's axis, to spare the wrist.
CARRY_HEIGHT = 0.13  # of the tool (m)
CARRY_PITCH = np.radians(105)  # The mug hangs at an angle to the fingers.
RELEASE_GAP = 0.004  # m. Pressed onto the table, the mug would jam on the tapered fingers.


class Waypoint(NamedTuple):
    """A pose on the way into the mug, and the standard deviations by which the expert misses it."""

    time: float  # since the approach began (s)
    depth: float  # along the fingers, past the mouth (m)
    height: float  # m
    error: float  # m
    yaw_error: float  # rad


# The first aims are rough, as a person's are. Demonstrations that are always lined up would never
# show a policy how to correct its own aim from the wrist camera.
APPROACH = (
    Waypoint(time=0.9, depth=-0.07, height=0.05, error=0.02, yaw_error=0.22),
    Waypoint(time=1.4, depth=-0.03, height=0, error=0.008, yaw_error=0.07),
    Waypoint(time=1.8, depth=0.005, height=0, error=0, yaw_error=0),
    Waypoint(time=2.2, depth=0.04, height=0, error=0, yaw_error=0),
)


def mug(shape: Primitive) -> None:
    shape.vessel((3.8, 0), (3.8, 8))
    path = (3.9, 0, 6.6), (6, 0, 6.4), (6.6, 0, 4.4), (5.8, 0, 2.4), (3.9, 0, 1.8)
    shape.rod(0.45, *path, trim=True)
    for geom in shape.body.geoms:  # Softer contacts let fingertips sink through the thin wall.
        geom.solref = (0.01, 1)
        geom.solimp[:2] = (0.99, 0.999)


class Mug(Task):
    """Succeeds once the mug stands upright and still on the table, and has been let go."""

    ROBOTS = ("aloha",)
    FOR_TRANSFER = True

    def __init__(self, table: Tabletop) -> None:
        rng = table.rng
        place = table.reserve(rng.uniform(-1, 1, 2) * (0.1, 0.16), HAND_ROOM)
        self.mug = table.add(mug, place)
        self.carried = [self.mug]
        body = table.spec.body(self.mug)
        panel = next(geom for geom in body.geoms if geom.type == mujoco.mjtGeom.mjGEOM_BOX)
        self._radius = panel.pos[0]
        self._height = 2 * panel.pos[2]

        # It lies on a flat panel, with the handle low on either side, as if it had rolled there.
        roll = rng.choice((-2, 2)) * 2 * np.pi / WALL_PANELS
        lying = mink.SO3.from_rpy_radians(0, np.pi / 2, rng.uniform(0, 2 * np.pi))
        body.quat = (lying @ mink.SO3.from_z_radians(roll)).wxyz
        body.pos = np.append(place, self._radius + 0.003) - lying.apply(self._height / 2 * UP)

        # The hand comes in by the mouth. The nearer arm does it, and stands the mug on its side
        # of the table.
        wrist = place + 0.17 * lying.apply(UP)[:2]
        self._arm = int(wrist[0] > 0)
        self._spot = table.reserve(np.array([np.copysign(0.11, wrist[0]), place[1]]), 0.08)
        self._robot = table.robot.bodies
        table.scatter(int(rng.integers(1, 4)))

    def solved(self, data: mujoco.MjData) -> bool:
        upright = data.body(self.mug).xmat[8] > np.cos(MAX_LEAN)
        touched = touching(data, self.mug)
        released = "table" in touched and not touched & self._robot
        return bool(upright) and released and at_rest(data, self.mug)

    def expert(self, rng: np.random.Generator, data: mujoco.MjData, arms: Controllers) -> Motion:
        """Look, put the closed fingers in the mouth, spread them, and point the hand down.

        The fingers center the mug as they spread, wherever its handle is. A pinch on the wall would
        need twice the precision, at a pose where the wrist is singular.
        """
        yield from together(*(self._look(rng, data, arm) for arm in arms))
        arm = arms[self._arm]
        idle = arms[1 - self._arm]
        yield from together(self._approach(rng, data, arm), _close_then_spread(arm), _retreat(idle))
        yield from arm.move(arm.pose.translation() + 0.07 * UP, speed=0.9)
        down = _pitched(arm, _bearing(data, arm, self._spot), CARRY_PITCH)
        yield from arm.swing(np.append(self._spot, CARRY_HEIGHT), down, 1.4)
        grip_height = np.linalg.norm(data.site(arm.arm.tool).xpos - data.body(self.mug).xpos)
        yield from arm.move(np.append(self._spot, grip_height + RELEASE_GAP), speed=0.6)
        yield from arm.hand("closed")
        yield from arm.move(arm.pose.translation() + 0.09 * UP, speed=0.8)

    def _look(self, rng: np.random.Generator, data: mujoco.MjData, arm: IKController) -> Motion:
        """Center the mug in the wrist camera, from near and low, where its mouth shows.

        This needs only the mug's position, which a policy reads far better than its direction.
        """
        body = data.body(self.mug)
        center = body.xpos + self._height / 2 * body.xmat[2::3]
        aim = center[:2] + rng.normal(0, LOOK_ERROR, 2)
        bearing = _bearing(data, arm, aim)
        heading = arm.arm.heading + bearing
        place = aim - LOOK_DISTANCE * np.array([np.cos(heading), np.sin(heading)])
        yield from arm.swing(np.append(place, LOOK_HEIGHT), _pitched(arm, bearing, LOOK_PITCH), 1)
        yield from arm.wait(0.2)

    def _approach(self, rng: np.random.Generator, data: mujoco.MjData, arm: IKController) -> Motion:
        """One curve into the mug. A policy sees no velocity, so it would stall at every stop."""
        body = data.body(self.mug)
        axis = body.xmat[2::3]
        mouth = body.xpos + self._height * axis
        bearing = _bearing(data, arm, mouth)
        turn = _wrap(np.arctan2(-axis[1], -axis[0]) - arm.arm.heading - bearing)
        poses = []
        for waypoint in APPROACH:
            yaw = bearing + TURN_SHARE * turn + rng.normal(0, waypoint.yaw_error)
            rotation = _pitched(arm, yaw, PITCH)
            offset = np.append(rng.normal(0, waypoint.error, 2), waypoint.height)
            point = mouth + waypoint.depth * rotation.apply(UP) + offset
            poses.append(mink.SE3.from_rotation_and_translation(rotation, point))
        return arm.through(poses, [waypoint.time for waypoint in APPROACH])


def _close_then_spread(arm: IKController) -> Motion:
    yield from arm.hand("closed", 0.5)
    yield from arm.wait(APPROACH[-1].time - 0.55)
    yield from arm.hand("open", 0.4)


def _pitched(arm: IKController, yaw: float, pitch: float) -> mink.SO3:
    return arm.down(yaw, np.pi / 2 - pitch)


def _retreat(arm: IKController) -> Motion:
    position = np.array([-WAIT_DISTANCE * np.cos(arm.arm.heading), 0, WAIT_HEIGHT])
    return arm.swing(position, _pitched(arm, 0, LOOK_PITCH), 1.2)


def _bearing(data: mujoco.MjData, arm: IKController, point: np.ndarray) -> float:
    """The angle from the arm's heading to `point`, as seen from its waist (rad)."""
    waist = next(iter(arm.arm.home))
    x, y = point[:2] - data.joint(waist).xanchor[:2]
    return _wrap(np.arctan2(y, x) - arm.arm.heading)


def _wrap(angle: float) -> float:
    return math.remainder(angle, math.tau)
