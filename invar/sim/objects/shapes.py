"""The pieces that objects are made of. Sizes are in centimeters, with z = 0 on the table."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np

Geom = mujoco.mjtGeom
Point = tuple[float, float, float]
SIDES = 20
WALL_CM = 0.35
WALL_PANELS = 10


class Primitive:
    """Builds one object by adding primitive shapes to its body, with random proportions.

    A piece with `trim` gets the object's second color.
    """

    def __init__(
        self,
        spec: mujoco.MjSpec,
        body: mujoco.MjsBody,
        rng: np.random.Generator,
        colors: Any,
        size: float = 1,
    ) -> None:
        self.spec = spec
        self.body = body
        self.rng = rng
        self.colors = colors
        self.size = size
        wide, tall = 0.01 * size * rng.uniform(0.9, 1.25) * rng.uniform(0.85, 1.15, 2)
        self.scale = np.array([wide, wide, tall])  # m for each cm, along x, y and z

    def box(self, size: Point, center: Point, trim: bool = False) -> None:
        self._add(trim, type=Geom.mjGEOM_BOX, size=self.scale * size / 2, pos=self.scale * center)

    def ball(self, size: Point, center: Point, trim: bool = False) -> None:
        kind = Geom.mjGEOM_ELLIPSOID
        self._add(trim, type=kind, size=self.scale * size / 2, pos=self.scale * center)

    def rod(self, radius: float, *path: Point, trim: bool = False) -> None:
        """Add a chain of capsules through the points of `path`."""
        for start, end in pairwise(path):
            self._add_between(Geom.mjGEOM_CAPSULE, radius, start, end, trim)

    def cylinder(self, radius: float, start: Point, end: Point, trim: bool = False) -> None:
        self._add_between(Geom.mjGEOM_CYLINDER, radius, start, end, trim)

    def drum(self, radius: float, bottom: float, top: float, trim: bool = False) -> None:
        """Add an upright cylinder on the object's axis."""
        self.cylinder(radius, (0, 0, bottom), (0, 0, top), trim)

    def cone(
        self, radii: tuple[float, float], bottom: float, top: float, trim: bool = False
    ) -> None:
        profile = [(0, bottom), (radii[0], bottom), (radii[1], top), (0, top)]
        self._add(trim, type=Geom.mjGEOM_MESH, meshname=self._lathe(profile))

    def vessel(self, *profile: tuple[float, float]) -> None:
        """Add an open vessel through (radius, height) points. Flat panels collide in its place."""
        inside = [(radius - WALL_CM, max(z, WALL_CM)) for radius, z in reversed(profile)]
        mesh = self._lathe([(0, 0), *profile, *inside, (0, WALL_CM)])
        self._add(False, type=Geom.mjGEOM_MESH, meshname=mesh, contype=0, conaffinity=0, density=0)
        self.drum(profile[0][0] - WALL_CM / 2, 0, WALL_CM * 0.9)
        self.body.geoms[-1].group = 3  # If it were drawn, it would z-fight with the mesh's base.
        ring = np.array([(radius - WALL_CM / 2, z) for radius, z in profile]) * self.scale[1:]
        for low, high in pairwise(ring):
            (radius, z) = (low + high) / 2
            (out, up) = high - low
            size = (
                radius * np.tan(np.pi / WALL_PANELS),
                self.scale[0] * WALL_CM / 2,
                np.hypot(out, up) / 2,
            )
            for angle in np.arange(WALL_PANELS) * 2 * np.pi / WALL_PANELS:
                cos = np.cos(angle)
                sin = np.sin(angle)
                axes = (-sin, cos, 0, -up * cos, -up * sin, out)
                pos = (radius * cos, radius * sin, z)
                self._add(False, type=Geom.mjGEOM_BOX, size=size, pos=pos, xyaxes=axes, group=3)

    def _add_between(self, kind: Any, radius: float, start: Point, end: Point, trim: bool) -> None:
        ends = (*self.scale * start, *self.scale * end)
        self._add(trim, type=kind, size=(radius * self.scale[0], 0, 0), fromto=ends)

    def _add(self, trim: bool, **geom: Any) -> None:
        self.body.add_geom(**{"density": 400, "condim": 4, **geom}, rgba=self.colors[int(trim)])

    def _lathe(self, profile: Sequence[tuple[float, float]]) -> str:
        """Spin a profile, which starts and ends on the axis, into a mesh. Returns its name."""
        angles = np.arange(SIDES) * 2 * np.pi / SIDES
        vertices = [(r * np.cos(a), r * np.sin(a), z) for r, z in profile for a in angles]
        faces = []
        for ring in range(len(profile) - 1):
            for side in range(SIDES):
                here = ring * SIDES + side
                beside = ring * SIDES + (side + 1) % SIDES
                if profile[ring][0]:
                    faces += [here, beside, beside + SIDES]
                if profile[ring + 1][0]:
                    faces += [here, beside + SIDES, here + SIDES]
        name = f"{self.body.name}/{len(self.body.geoms)}"
        self.spec.add_mesh(name=name, uservert=(self.scale * vertices).ravel(), userface=faces)
        return name
