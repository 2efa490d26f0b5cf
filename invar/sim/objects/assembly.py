"""Objects that are drawn as texture-mapped meshes, and collide as a few primitives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from invar.sim.objects import surfaces
from invar.sim.objects.shapes import Geom, Primitive
from invar.sim.objects.surfaces import Mesh

Color = tuple[float, float, float]
Finish = int | Color  # one of the object's two colors, or a fixed one
MAIN = 0
TRIM = 1
STEEL = (0.68, 0.69, 0.72)
RUBBER = (0.09, 0.09, 0.1)
WOOD = (0.72, 0.54, 0.33)
PAPER = (0.94, 0.93, 0.9)
LEAF = (0.22, 0.45, 0.16)

ORIGIN = (0, 0, 0)
ALONG_X = (0, 90, 0)  # These turn a part's z axis onto x, and onto y.
ALONG_Y = (-90, 0, 0)
MAX_FACES = 400  # The renderer would decimate a larger mesh, and cache every instance.
SMALLEST_SOLID = 0.2  # A part shorter than this share of the object does not collide.
TUBE_CAPSULES = 6
THINNEST = 0.001  # m, the least half-size of a collider
FOOT = 0.22  # the half-size of the foot, as a share of the object's length and width


class Assembly:
    """Collects the parts of one object, in any unit, with z up.

    A part is turned by `turn` (degrees around x, then y, then z), and then moved to `at`.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.meshes: dict[Finish, list[Mesh]] = {MAIN: []}
        self.colliders: list[tuple[Any, np.ndarray, Rotation]] = []  # type, points inside, axes

    def vary(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def count(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def maybe(self) -> bool:
        return bool(self.rng.random() < 0.5)

    def add(
        self,
        mesh: Mesh,
        collider: Any,
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
    ) -> None:
        rotation = Rotation.from_euler("xyz", turn, degrees=True)
        vertices = rotation.apply(mesh.vertices) + np.asarray(at)
        self.meshes.setdefault(finish, []).append(replace(mesh, vertices=vertices))
        self.colliders.append((collider, vertices, rotation))

    def slab(
        self,
        outline: ArrayLike,
        height: float,
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
        bevel: float = 0,
    ) -> None:
        self.add(surfaces.extruded(outline, height, bevel), Geom.mjGEOM_BOX, at, finish, turn)

    def box(
        self,
        size: tuple[float, float, float],
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
        radius: float = 0,
    ) -> None:
        """Add a box with the middle of its bottom at `at`, and corners rounded by `radius`."""
        outline = surfaces.rectangle(*size[:2], radius)
        self.slab(outline, size[2], at, finish, turn, bevel=min(radius, size[2]) / 3)

    def lathe(
        self,
        profile: ArrayLike,
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
        sides: int = 14,
        flutes: float = 0,
    ) -> None:
        """Spin (radius, height) points. Every other side is set in by the share `flutes`."""
        mesh = surfaces.turned(profile, sides, sides // 2, flutes)
        self.add(mesh, Geom.mjGEOM_CYLINDER, at, finish, turn)

    def disc(
        self,
        radius: float,
        height: float,
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
    ) -> None:
        profile = [(0, 0), (radius, 0), (radius, height), (0, height)]
        self.lathe(profile, at, finish, turn, sides=14 if radius > 1 else 8)

    def ball(
        self,
        size: ArrayLike,
        at: ArrayLike = ORIGIN,
        finish: Finish = MAIN,
        turn: ArrayLike = ORIGIN,
        lumps: float = 0,
    ) -> None:
        """Add an ellipsoid centered on `at`, whose radius strays by about the share `lumps`."""
        mesh = surfaces.sphere(14 if np.max(size) > 4 else 8 if np.max(size) > 1.5 else 6)
        waves = np.sin(mesh.vertices @ self.rng.normal(0, 2.2, (3, 6)) + self.rng.uniform(0, 7, 6))
        vertices = mesh.vertices * np.exp(lumps * waves.sum(axis=1, keepdims=True) / 2)
        mesh = replace(mesh, vertices=vertices * np.asarray(size) / 2)
        self.add(mesh, Geom.mjGEOM_ELLIPSOID, at, finish, turn)

    def tube(self, path: ArrayLike, radius: ArrayLike, finish: Finish = MAIN) -> None:
        """Sweep a circle along (x, y, z) points. `radius` is one number, or one for each point."""
        points = np.asarray(path, float)
        radii = np.broadcast_to(np.asarray(radius, float), len(points))
        sides = 10 if radii.max() > 0.8 and len(points) < 18 else 6
        mesh = surfaces.swept(points, radii, sides)
        self.meshes.setdefault(finish, []).append(mesh)
        rings = mesh.vertices.reshape(-1, sides + 1, 3)[1:-1]
        joints = np.linspace(0, len(points) - 1, min(TUBE_CAPSULES + 1, len(points))).round()
        for start, end in pairwise(joints.astype(int)):
            axes = Rotation.align_vectors(points[end] - points[start], (0, 0, 1))[0]
            self.colliders.append(
                (Geom.mjGEOM_CAPSULE, np.vstack([rings[start], rings[end]]), axes)
            )

    def sheet(self, top: np.ndarray, thickness: float | np.ndarray, finish: Finish = MAIN) -> None:
        self.add(surfaces.draped(top, thickness), Geom.mjGEOM_BOX, finish=finish)


@dataclass(frozen=True)
class AssembledKind:
    """A kind of object, as in `household`, whose parts `draw` adds to an assembly."""

    draw: Callable[[Assembly], None]
    length: float  # cm: its longest side, before the random scale that every object gets
    skins: tuple[str, ...]  # the families of texture that suit it
    colors: tuple[Color, ...]  # its natural colors, if it cannot be just any

    @property
    def __name__(self) -> str:
        return self.draw.__name__

    def __call__(self, shape: Primitive) -> None:
        parts = Assembly(shape.rng)
        self.draw(parts)
        points = np.vstack([mesh.vertices for group in parts.meshes.values() for mesh in group])
        extent = np.ptp(points, axis=0)
        base = points.min(axis=0) + extent * (0.5, 0.5, 0)
        scale = shape.scale * self.length / extent.max()
        own = [tuple(color[:3]) for color in shape.colors[:2]]
        if self.colors:
            own[MAIN] = self.colors[shape.rng.integers(len(self.colors))]
        for finish, group in parts.meshes.items():
            color = own[finish] if isinstance(finish, int) else finish
            for mesh in _batches(group):
                _add_visual(shape, replace(mesh, vertices=(mesh.vertices - base) * scale), color)
        for collider, inside, axes in parts.colliders:
            if np.ptp(inside, axis=0).max() > SMALLEST_SOLID * extent.max():
                _add_collider(shape, collider, (inside - base) * scale, axes)
        # A flat foot stands in for the dents and seams that keep real things from rolling away.
        foot = np.array([(-FOOT, -FOOT, 0), (FOOT, FOOT, 0.1)]) * extent * scale
        _add_collider(shape, Geom.mjGEOM_BOX, foot, Rotation.identity())


def kind(
    length: float, *skins: str, colors: tuple[Color, ...] = ()
) -> Callable[[Callable[[Assembly], None]], AssembledKind]:
    """Turn a function that adds parts into a kind of object, `length` cm on its longest side."""
    return lambda draw: AssembledKind(draw, length, skins, colors)


def _batches(meshes: list[Mesh]) -> list[Mesh]:
    """Join meshes while they stay small, since each geom costs a draw call."""
    batches = meshes[:1]
    for mesh in meshes[1:]:
        if len(batches[-1].faces) + len(mesh.faces) <= MAX_FACES:
            batches[-1] = surfaces.joined(batches[-1], mesh)
        else:
            batches.append(mesh)
    return batches


def _add_visual(shape: Primitive, mesh: Mesh, color: tuple[float, ...]) -> None:
    name = f"{shape.body.name}/{len(shape.body.geoms)}"
    shape.spec.add_mesh(
        name=name,
        uservert=mesh.vertices[mesh.faces].ravel(),
        usernormal=mesh.corner_normals().ravel(),
        usertexcoord=mesh.uv[mesh.faces].ravel(),
        userface=np.arange(mesh.faces.size),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,  # A sheet has no volume.
    )
    shape.body.add_geom(
        type=Geom.mjGEOM_MESH, meshname=name, rgba=(*color, 1), contype=0, conaffinity=0, density=0
    )


def _add_collider(shape: Primitive, collider: Any, points: np.ndarray, axes: Rotation) -> None:
    """Fit a primitive to the bounds that `points` have along `axes`."""
    local = axes.inv().apply(points)
    size = np.maximum(np.ptp(local, axis=0) / 2, THINNEST)
    if collider == Geom.mjGEOM_CYLINDER:
        size = np.array([size[:2].min(), size[2], 0])
    elif collider == Geom.mjGEOM_CAPSULE:
        radius = size[:2].min()
        size = np.array([radius, max(size[2] - radius, THINNEST), 0])
    shape.body.add_geom(
        type=collider,
        size=size,
        pos=axes.apply((local.min(axis=0) + local.max(axis=0)) / 2),
        quat=np.roll(axes.as_quat(), 1),
        density=400,
        condim=4,
        group=3,
    )
