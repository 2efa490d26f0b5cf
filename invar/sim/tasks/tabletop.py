"""A robot at a table, cameras around it, and the objects that a task lays out."""

from collections.abc import Sequence

import mujoco
import numpy as np

from invar.sim.objects.household import COLORS, KINDS, Kind
from invar.sim.objects.shapes import Primitive
from invar.sim.render.camera import look_at
from invar.sim.robots import Robot
from invar.sim.scene import Scene
from invar.sim.visibility import Visibility

Geom = mujoco.mjtGeom
TABLE_HEIGHT = 0.72
FOOTPRINT = 0.068  # the radius that an object of the usual size keeps free (m)
MESH_SHARE = 0.5  # This share of the scattered objects are the user's meshes, if any are given.

# name -> azimuth from the robot's front and elevation (degrees), and distance (m)
CAMERAS = {
    "front": (0, 28, 0.68),
    "left": (80, 30, 0.7),
    "right": (-80, 30, 0.7),
    "overhead": (0, 72, 0.72),
}


class Tabletop:
    """A scene being laid out. The table's body is named "table", and its top is at z = 0."""

    def __init__(
        self, rng: np.random.Generator, robot: Robot, split: str, meshes: Sequence[Kind] = ()
    ) -> None:
        self.rng = rng
        self.robot = robot
        self.split = split
        self.meshes = meshes
        self.kinds = KINDS[split]  # what `scatter` chooses from
        self.spec = spec = robot.spec.copy()
        self._reserved: list[tuple[np.ndarray, float]] = []
        self._count = 0
        self.fixtures: list[str] = []  # These bodies matter to the task, but cannot move.
        spec.option.timestep = 0.005
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        # Attaching a model drops its own values of these, and grasps slip without them.
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        spec.option.impratio = 10
        # Clip planes and shadows scale with the extent, which would otherwise follow the objects.
        spec.stat.extent = robot.view_scale
        spec.stat.center = (0, 0, 0.1)
        spec.visual.map.shadowclip = 0.8
        spec.visual.quality.numslices = 20
        spec.visual.quality.numstacks = 8
        spec.visual.quality.numquads = 2
        spec.default.geom.contype = 1
        spec.default.geom.conaffinity = 1
        self._furnish()
        _add_cameras(spec, rng, robot)

    def _furnish(self) -> None:
        add_room(self.spec, self.robot.table)

    def add(self, kind: Kind, place: np.ndarray, yaw: float | None = None, scale: float = 1) -> str:
        """Stand an object at `place` (x, y). Returns the name of its body."""
        half_yaw = (self.rng.uniform(0, 2 * np.pi) if yaw is None else yaw) / 2
        body = self.spec.worldbody.add_body(
            name=f"{kind.__name__}_{self._count}",
            pos=(*place, 0.004),
            quat=(np.cos(half_yaw), 0, 0, np.sin(half_yaw)),
        )
        self._count += 1
        body.add_freejoint()
        colors = self._sample_colors()
        kind(Primitive(self.spec, body, self.rng, colors, scale * self.robot.object_scale))
        return body.name

    def _sample_colors(self) -> np.ndarray:
        """An object's main color and its trim's, as RGBA."""
        return self.rng.choice(COLORS, 2, replace=False)

    def reserve(self, place: np.ndarray, radius: float) -> np.ndarray:
        """Keep a circle free of whatever is placed later."""
        self._reserved.append((place, radius))
        return place

    def free_place(self, radius: float) -> np.ndarray | None:
        """Reserve a circle somewhere in the workspace, if there is room."""
        for place in self.rng.uniform(-1, 1, (60, 2)) * self.robot.workspace:
            if all(np.linalg.norm(place - at) > radius + other for at, other in self._reserved):
                return self.reserve(place, radius)
        return None

    def scatter(self, count: int) -> list[str]:
        """Add up to `count` objects of this split's kinds, wherever there is room."""
        names = []
        for _ in range(count):
            kinds = self._sample_kinds()
            place = self.free_place(FOOTPRINT * self.robot.object_scale)
            if place is not None:
                names.append(self.add(kinds[int(self.rng.integers(len(kinds)))], place))
        return names

    def _sample_kinds(self) -> Sequence[Kind]:
        """The user's meshes or the built-in kinds, for one object to be chosen from."""
        return self.meshes if self.meshes and self.rng.random() < MESH_SHARE else self.kinds

    def compile(self) -> Scene:
        return Scene(self.spec, self.fixtures, Visibility(geom_groups=(0, 1, 2)))


def add_room(spec: mujoco.MjSpec, table_top: tuple[float, ...]) -> None:
    """Add the sky, light, floor and table. `table_top` is its least and greatest x, then y."""
    worldbody = spec.worldbody
    spec.add_texture(
        name="sky",
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
        rgb1=(0.75, 0.8, 0.86),
        rgb2=(0.45, 0.5, 0.56),
        width=32,
        height=192,
    )
    spec.visual.headlight.ambient = (0.3,) * 3
    spec.visual.headlight.diffuse = (0.35,) * 3
    spec.visual.headlight.specular = (0,) * 3
    worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=(0.5, -0.4, 1.6),
        dir=(-0.5, 0.4, -1.6),
        diffuse=(0.5,) * 3,
        specular=(0.1,) * 3,
    )
    worldbody.add_geom(
        name="floor",
        type=Geom.mjGEOM_PLANE,
        size=(2.5, 2.5, 0.5),
        pos=(0, 0, -TABLE_HEIGHT),
        rgba=(0.36, 0.39, 0.43, 1),
    )
    limits = np.reshape(table_top, (2, 2))
    half = np.ptp(limits, axis=1) / 2
    table = worldbody.add_body(name="table", pos=(*limits.mean(axis=1), 0))
    box = Geom.mjGEOM_BOX
    table.add_geom(type=box, size=(*half, 0.02), pos=(0, 0, -0.02), rgba=(0.7, 0.62, 0.5, 1))
    for x, y in (half - 0.04) * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
        ends = (x, y, -TABLE_HEIGHT, x, y, -0.04)
        table.add_geom(type=box, size=(0.02, 0.02, 0), fromto=ends, rgba=(0.3, 0.3, 0.3, 1))


def _add_cameras(spec: mujoco.MjSpec, rng: np.random.Generator, robot: Robot) -> None:
    for name, (azimuth, elevation, distance) in CAMERAS.items():
        around = np.radians(azimuth + robot.facing + rng.uniform(-30, 30))
        up = np.radians(elevation + rng.uniform(-12, 12))
        target = robot.view_scale * (np.array([0, 0, 0.1]) + rng.uniform(-0.04, 0.04, 3))
        outwards = np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        position = target + robot.view_scale * distance * rng.uniform(0.85, 1.15) * outwards
        spec.worldbody.add_camera(
            name=name, pos=position, xyaxes=look_at(position, target), fovy=rng.uniform(42, 55)
        )
