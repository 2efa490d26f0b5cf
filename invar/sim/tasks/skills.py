"""Picking things up and putting them down with a parallel gripper."""

import mink
import numpy as np

from invar.sim.robots.control import IKController, Motion
from invar.sim.tasks.bodies import extent, yaw_of
from invar.sim.tasks.reach import above, across

# Lengths here are in m, with objects of the usual size.
HAND_ROOM = 0.08  # the radius to keep free around something to be picked up
GRASP_DEPTH = 0.035
LOWEST_GRASP = 0.018
SETTLE_S = 0.2  # Servos lag behind their commands.
HELD_WITHIN = 0.1  # An object further than this from the hand has been dropped.


def pick(arm: IKController, name: str) -> Motion:
    """Take an upright object from above, across its narrow side, and lift it clear."""
    body = arm.data.body(name)
    scale = arm.robot.object_scale
    top = extent(arm.data, name)[2]
    height = max(body.xipos[2], top - GRASP_DEPTH * scale, LOWEST_GRASP * scale)
    grasp = np.append(body.xipos[:2], height)
    yield from arm.move(above(arm.robot, grasp), across(arm, grasp, yaw_of(body)))
    yield from arm.wait(SETTLE_S)
    yield from arm.move(grasp, speed=0.4)
    yield from arm.wait(SETTLE_S)
    yield from arm.hand("closed", 0.5)
    yield from arm.wait(SETTLE_S)
    yield from lift(arm, grasp)


def lift(arm: IKController, point: np.ndarray) -> Motion:
    """Rise clear over `point`, and half unwind the wrist, ready to turn either way."""
    rotation = arm.pose.rotation().interpolate(arm.down(), 0.5)
    yield from arm.move(above(arm.robot, point), rotation, speed=0.7)


def lower(arm: IKController, name: str, place: np.ndarray, rotation: mink.SO3) -> Motion:
    """Carry a held object until its underside is just over `place` (m)."""
    body = arm.data.body(name)
    yield from arm.move(above(arm.robot, place), rotation, speed=0.7)
    # It never sits quite in the middle of the hand, so aim again on the way down.
    for gap in (0.025 * arm.robot.object_scale, 0.002):
        yield from arm.wait(SETTLE_S)
        underside = np.append(body.xipos[:2], body.xpos[2] - gap)
        offset = (arm.pose.translation() - underside).clip(-HELD_WITHIN, HELD_WITHIN)
        yield from arm.move(place + offset, speed=0.7)


def put(arm: IKController, name: str, place: np.ndarray, rotation: mink.SO3) -> Motion:
    """Set a held object down at `place` (m), and withdraw."""
    yield from lower(arm, name, place, rotation)
    yield from arm.hand("open", 0.5)
    body = arm.data.body(name)
    if arm.arm.has_fixed_jaw:  # That jaw still touches the object, and would tip it as it rose.
        yield from arm.move(np.append(body.xipos[:2], arm.pose.translation()[2]))
    yield from arm.move(above(arm.robot, body.xipos), speed=0.6)
