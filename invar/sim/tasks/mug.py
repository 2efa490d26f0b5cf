"""Stand up a mug that lies on its side."""

import mink
import mujoco
import numpy as np

from invar.sim.objects.shapes import WALL_PANELS, Primitive
from invar.sim.robots.control import UP, Controllers, IKController, Motion, together
from invar.sim.tasks.bodies import at_rest, touching
from invar.sim.tasks.tabletop import Tabletop
from invar.sim.tasks.task import Task

MAX_LEAN = np.radians(10)
SLANT = np.radians(45)  # between the fingers and the mug's axis
HAND_ROOM = 0.13  # the radius kept free around the mug (m)
PINCH_DEPTH = 0.014  # below the rim (m)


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

        # The hand comes in by the mouth. The nearer arm does it, and stands the mug on its own
        # side, because by then the hand may point back at the shoulder, which shortens its reach.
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
        """Pinch the wall across from the handle, one finger inside, and swing the mug upright."""
        body = data.body(self.mug)
        arm = arms[self._arm]
        grasp = _pose(data, self.mug) @ self._pinch(body.xmat[7] > 0)
        point = grasp.translation()
        inwards = grasp.rotation().apply(UP)
        yield from arm.move(point - 0.06 * inwards + 0.1 * UP, grasp.rotation(), speed=0.55)
        yield from arm.move(point - 0.05 * inwards)
        yield from arm.move(point, speed=0.6)
        yield from arm.wait(0.15)
        yield from arm.hand("closed", 0.5)
        yield from arm.wait(0.1)
        yield from arm.move(point + 0.07 * UP, speed=0.8)
        # The second move makes up for slip in the first, and aims low as the servos stop short.
        for height in (0.05, -0.006):
            yield from self._stand(data, arm, np.append(self._spot, height))
            yield from arm.wait(0.2)
        # Sliding outwards keeps the inner finger off the far wall of a small mug.
        point = arm.pose.translation() - 0.012 * body.xmat[::3]
        yield from together(arm.hand("open", 0.4), arm.move(point))
        yield from arm.move(point - 0.03 * arm.pose.rotation().apply(UP) + 0.06 * UP, speed=0.6)

    def _pinch(self, y_is_up: bool) -> mink.SE3:
        """The tool's pose in the mug's frame: coming from above, with the wrist camera on top."""
        side = 1 if y_is_up else -1
        rotation = mink.SO3.from_rpy_radians(0, np.pi + SLANT, side * np.pi / 2)
        point = np.array([-self._radius, 0, self._height - PINCH_DEPTH])
        return mink.SE3.from_rotation_and_translation(rotation, point)

    def _stand(self, data: mujoco.MjData, arm: IKController, place: np.ndarray) -> Motion:
        """Turn the held mug upright by the shortest way, and take its base to `place`."""
        held = _pose(data, self.mug)
        turn = np.empty(4)
        mujoco.mju_quatZ2Vec(turn, held.rotation().apply(UP))
        upright = mink.SO3(turn).inverse() @ held.rotation()
        goal = mink.SE3.from_rotation_and_translation(upright, place) @ held.inverse() @ arm.pose
        yield from arm.move(goal.translation(), goal.rotation(), speed=0.5)


def _pose(data: mujoco.MjData, name: str) -> mink.SE3:
    return mink.SE3(np.concatenate([data.body(name).xquat, data.body(name).xpos]))
