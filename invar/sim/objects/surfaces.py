"""Triangle meshes with texture coordinates: turned, swept, extruded and draped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

CREASE = np.cos(np.radians(50))  # Faces that meet at a wider angle keep a sharp edge.


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3), anticlockwise from outside
    uv: np.ndarray  # (V, 2) in [0, 1], with v = 0 at the top of the picture

    def corner_normals(self) -> np.ndarray:
        """A normal for each corner of each face, (F, 3, 3): smooth, except across creases."""
        a, b, c = self.vertices[self.faces].transpose(1, 0, 2)
        weighted = np.cross(b - a, c - a)
        unit = weighted / np.linalg.norm(weighted, axis=1, keepdims=True)
        # The two sides of a texture's seam are one point of the surface.
        _, point = np.unique(self.vertices.round(7) + 0.0, axis=0, return_inverse=True)
        corners = point.ravel()[self.faces]
        touches = np.zeros((corners.max() + 1, len(corners)), bool)
        touches[corners, np.arange(len(corners))[:, None]] = True
        normals = (touches[corners] & (unit @ unit.T > CREASE)[:, None]) @ weighted
        return normals / np.linalg.norm(normals, axis=2, keepdims=True)


def grid(points: np.ndarray, uv: np.ndarray | None = None) -> Mesh:
    """Join (rows, columns, 3) points. From outside, rows go up and columns to the right."""
    rows, columns, _ = points.shape
    index = np.arange(rows * columns).reshape(rows, columns)
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], axis=-1)
    faces = quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    vertices = points.reshape(-1, 3)
    a, b, c = vertices[faces].transpose(1, 0, 2)
    has_area = np.linalg.norm(np.cross(b - a, c - a), axis=1) > 1e-7
    if uv is None:
        steps = np.linalg.norm(np.diff(points, axis=0), axis=2).mean(axis=1)
        along = np.append(0, steps.cumsum()) / steps.sum()
        uv = np.stack(np.meshgrid(np.linspace(0, 1, columns), 1 - along), axis=-1)
    return Mesh(vertices, faces[has_area], uv.reshape(-1, 2).clip(0, 1))


def turned(profile: ArrayLike, sides: int, lobes: int = 0, depth: float = 0) -> Mesh:
    """Spin (radius, height) points, from the bottom up, around z. `lobes` flute it by `depth`."""
    radius, z = np.asarray(profile, float).T[..., None]
    angle = np.linspace(0, 2 * np.pi, sides + 1)
    radius = radius * (1 + depth * np.cos(lobes * angle))
    return grid(np.stack([radius * np.cos(angle), radius * np.sin(angle), z + 0 * angle], axis=-1))


def sphere(sides: int) -> Mesh:
    """A sphere of radius one."""
    return turned(arc(1, -90, 90, sides // 2 + 2), sides)


def swept(path: np.ndarray, radii: np.ndarray, sides: int) -> Mesh:
    """A tube with closed ends, through (N, 3) points that each have a radius."""
    tangents = np.gradient(path, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    across = np.eye(3)[np.abs(tangents[0]).argmin()]
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    rings = []
    for point, tangent, radius in zip(path, tangents, radii, strict=True):
        across = across - tangent * (across @ tangent)  # Carrying it along avoids a twist.
        across /= np.linalg.norm(across)
        circle = np.cos(angle) * across + np.sin(angle) * np.cross(tangent, across)
        rings.append(point + radius * circle)
    return grid(np.stack([path[0] + 0 * angle, *rings, path[-1] + 0 * angle]))


def extruded(outline: ArrayLike, height: float, bevel: float = 0) -> Mesh:
    """Raise an anticlockwise outline, all of which can be seen from its mean, from z = 0."""
    corners = np.asarray(outline, float)
    center = corners.mean(axis=0)
    loop = np.vstack([corners, corners[:1]]) - center
    inset = 1 - bevel / np.abs(loop).max(axis=0)

    def ring(scale: float | np.ndarray, z: float) -> np.ndarray:
        return np.column_stack([center + scale * loop, np.full(len(loop), z)])

    def cap(rings: np.ndarray) -> Mesh:
        share = (rings[..., :2] - corners.min(axis=0)) / np.ptp(corners, axis=0)
        return grid(rings, np.stack([share[..., 0], 1 - share[..., 1]], axis=-1))

    wall = np.stack([ring(1, 0), ring(1, height - bevel)])
    around = np.append(0, np.linalg.norm(np.diff(loop, axis=0), axis=1).cumsum())
    walls = [grid(wall, np.stack(np.meshgrid(around / around[-1], [1, 0]), axis=-1))]
    if len(corners) == 4:  # Each side of a box shows the whole picture, as a package does.
        walls = [grid(wall[:, side : side + 2]) for side in range(4)]
    return joined(
        cap(np.stack([ring(0, 0), wall[0]])),
        *walls,
        cap(np.stack([wall[1], ring(inset, height), ring(0, height)])),
    )


def draped(top: np.ndarray, thickness: float | np.ndarray) -> Mesh:
    """A sheet with two sides, from (rows along y, columns along x, 3) points."""
    below = top - np.multiply.outer(thickness, (0, 0, 1))
    return joined(grid(top), grid(below[:, ::-1]))


def joined(*meshes: Mesh) -> Mesh:
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    return Mesh(
        np.vstack([mesh.vertices for mesh in meshes]),
        np.vstack([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]),
        np.vstack([mesh.uv for mesh in meshes]),
    )


def arc(radius: float, start: float, end: float, count: int) -> np.ndarray:
    """(count, 2) points of a circle around the origin, between two angles in degrees."""
    angle = np.radians(np.linspace(start, end, count))
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


def polygon(radii: Sequence[float]) -> np.ndarray:
    """An outline with a corner at each of these distances, evenly around the origin."""
    return arc(1, 0, 360, len(radii) + 1)[:-1] * np.array(radii)[:, None]


def rectangle(length: float, width: float, radius: float = 0) -> np.ndarray:
    """A centered outline, whose corners are rounded by `radius`."""
    signs = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    centers = signs * (length / 2 - radius, width / 2 - radius)
    count = 4 if radius else 1
    return np.vstack([at + arc(radius, 90 * i, 90 * i + 90, count) for i, at in enumerate(centers)])


def level(points: np.ndarray, z: float) -> np.ndarray:
    """Lay (N, 2) points at the height `z`."""
    return np.column_stack([points, np.full(len(points), z)])
