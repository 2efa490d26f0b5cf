"""A robot at a table with a few objects, and cameras around it."""

import mujoco
import numpy as np

from invar.sim.camera import look_at
from invar.sim.objects import COLOURS, KINDS
from invar.sim.robots import Robot
from invar.sim.scene import Scene
from invar.sim.shapes import Shape

Geom = mujoco.mjtGeom
TABLE_HEIGHT = 0.72
OBJECT_GAP = 0.135  # between centres (m)

# name -> azimuth about the workspace and elevation (degrees), and distance (m)
CAMERAS = {
    "front": (0, 28, 0.68),
    "left": (80, 30, 0.7),
    "right": (-80, 30, 0.7),
    "overhead": (0, 72, 0.72),
}


def build(rng: np.random.Generator, robot: Robot, split: str) -> Scene:
    """A new arrangement, with objects of the kinds that belong to `split`."""
    spec = robot.build()
    spec.option.timestep = 0.004
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    # Clip planes and shadows scale with the extent, which would otherwise follow the objects.
    spec.stat.extent, spec.stat.center = 1.0, (0, 0, 0.1)
    spec.visual.map.shadowclip = 0.8
    spec.visual.quality.numslices, spec.visual.quality.numstacks = 20, 8
    spec.visual.quality.numquads = 2
    spec.default.geom.contype, spec.default.geom.conaffinity = 1, 1
    _add_room(spec)
    _add_cameras(spec, rng)
    _add_objects(spec, rng, robot, split)
    return Scene(spec)


def _add_room(spec: mujoco.MjSpec) -> None:
    world = spec.worldbody
    spec.add_texture(
        name="sky",
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
        rgb1=(0.75, 0.8, 0.86),
        rgb2=(0.45, 0.5, 0.56),
        width=32,
        height=192,
    )
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = (0.3,) * 3, (0.35,) * 3
    spec.visual.headlight.specular = (0,) * 3
    world.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=(0.5, -0.4, 1.6),
        dir=(-0.5, 0.4, -1.6),
        diffuse=(0.5,) * 3,
        specular=(0.1,) * 3,
    )
    world.add_geom(
        name="floor",
        type=Geom.mjGEOM_PLANE,
        size=(2.5, 2.5, 0.5),
        pos=(0, 0, -TABLE_HEIGHT),
        rgba=(0.36, 0.39, 0.43, 1),
    )
    table = world.add_body(name="table", pos=(-0.1, 0, 0))
    table.add_geom(
        type=Geom.mjGEOM_BOX, size=(0.42, 0.42, 0.02), pos=(0, 0, -0.02), rgba=(0.7, 0.62, 0.5, 1)
    )
    for x, y in 0.38 * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
        ends = (x, y, -TABLE_HEIGHT, x, y, -0.04)
        table.add_geom(
            type=Geom.mjGEOM_BOX, size=(0.02, 0.02, 0), fromto=ends, rgba=(0.3, 0.3, 0.3, 1)
        )


def _add_cameras(spec: mujoco.MjSpec, rng: np.random.Generator) -> None:
    for name, (azimuth, elevation, distance) in CAMERAS.items():
        around, up = np.radians([azimuth + rng.uniform(-30, 30), elevation + rng.uniform(-12, 12)])
        target = np.array([-0.05, 0, 0.1]) + rng.uniform(-0.04, 0.04, 3)
        outwards = np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        position = target + distance * rng.uniform(0.85, 1.15) * outwards
        spec.worldbody.add_camera(
            name=name, pos=position, xyaxes=look_at(position, target), fovy=rng.uniform(42, 55)
        )


def _add_objects(spec: mujoco.MjSpec, rng: np.random.Generator, robot: Robot, split: str) -> None:
    places: list[np.ndarray] = []
    for place in rng.uniform(-1, 1, (100, 2)) * robot.workspace:
        if all(np.linalg.norm(place - other) > OBJECT_GAP for other in places):
            places.append(place)
    for index, place in enumerate(places[: rng.integers(3, 7)]):
        kind = str(rng.choice(list(KINDS[split])))
        half_yaw = rng.uniform(0, np.pi)
        body = spec.worldbody.add_body(
            name=f"{kind}_{index}",
            pos=(*place, 0.004),
            quat=(np.cos(half_yaw), 0, 0, np.sin(half_yaw)),
        )
        body.add_freejoint()
        KINDS[split][kind](Shape(spec, body, rng, rng.choice(COLOURS, 2, replace=False)))
