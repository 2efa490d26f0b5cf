"""A MuJoCo scene that only shows Push-T's state. A pixel of the arena is a millimetre."""

import mujoco
import numpy as np

from invar.sim.envs.pusht.tee import ARENA, GOAL, MM, PUSHER_RADIUS, to_qpos
from invar.sim.scene import Scene
from invar.sim.tasks.tabletop import add_room

Geom = mujoco.mjtGeom
HALF_ARENA = ARENA * MM / 2
BLUE = (0.2, 0.35, 0.85, 1)
TABLE = (-0.4, 0.4, -0.4, 0.4)
FROM_ABOVE = [0, 0, 0, 0.74, 90, -90]
BOXES = (((0, -15), (60, 15)), ((0, -75), (15, 45)))  # (center, half sides), y up


def build_scene() -> Scene:
    spec = mujoco.MjSpec()
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    spec.stat.extent = 1
    spec.stat.center = (0, 0, 0)
    spec.visual.map.shadowclip = 0.5
    add_room(spec, TABLE)
    worldbody = spec.worldbody

    pusher = _add_sliding_body(worldbody, "pusher")
    size = (PUSHER_RADIUS * MM, 0.015, 0)
    pusher.add_geom(type=Geom.mjGEOM_CYLINDER, size=size, pos=(0, 0, 0.015), rgba=BLUE)
    # The actuator only marks the pusher as the robot.
    spec.add_actuator(target="pusher_x", trntype=mujoco.mjtTrn.mjTRN_JOINT)

    block = _add_sliding_body(worldbody, "tee")
    block.add_joint(axis=(0, 0, 1))
    _add_tee(block, 0.02, (0.42, 0.47, 0.55, 1))

    x, y, angle = to_qpos(np.array([0, 0, *GOAL]))[2:]
    quat = np.cos(angle / 2), 0, 0, np.sin(angle / 2)
    _add_tee(worldbody.add_body(name="goal", pos=(x, y, 0), quat=quat), 0.001, (0.45, 0.8, 0.45, 1))

    walls = worldbody.add_body(name="walls")
    for outwards in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
        half = (*np.where(outwards, 0.003, HALF_ARENA), 0.005)
        center = (*outwards * (HALF_ARENA - 0.003), 0.005)
        walls.add_geom(type=Geom.mjGEOM_BOX, size=half, pos=center, rgba=(0.8, 0.8, 0.8, 1))
    return Scene(spec, fixtures=["goal"])


def _add_sliding_body(worldbody: mujoco.MjsBody, name: str) -> mujoco.MjsBody:
    body = worldbody.add_body(name=name)
    for axis, direction in (("x", (1, 0, 0)), ("y", (0, 1, 0))):
        body.add_joint(name=f"{name}_{axis}", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=direction)
    return body


def _add_tee(body: mujoco.MjsBody, height: float, rgba: tuple[float, ...]) -> None:
    for center, half in np.multiply(BOXES, MM):
        size = (*half, height / 2)
        body.add_geom(type=Geom.mjGEOM_BOX, size=size, pos=(*center, height / 2), rgba=rgba)
