"""Mesh decimation. Software rendering is bound by triangles, and CAD models have many.

Only a copy of the model is changed, so mass and contact stay as they were.
"""

import copy
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress

import fast_simplification
import mujoco
import numpy as np
from scipy.spatial import KDTree

from invar._utils.cache import Cache

MIN_FACES = 150
HEAVY_FACES = 400  # A mesh with no more faces than this is left alone.
STALLED_FACES = 5000  # A mesh that is left with more is decimated again, by `thin_out`.
NEIGHBORS = 16
ERROR_QUANTILE = 0.99
CACHE_VERSION = 1

Mesh = tuple[np.ndarray, np.ndarray]  # vertices (V, 3), faces (F, 3)


def decimate_model(model: mujoco.MjModel, tolerance: float) -> mujoco.MjModel:
    """A model whose visible meshes stray about `tolerance` (m) at most from the original's."""
    visible = (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & (model.geom_group < 3)
    has_texture = np.append((model.mat_texid >= 0).any(axis=1), False)[model.geom_matid]
    # Decimating would tear the coordinates that a texture is mapped by.
    mapped = {m for m in model.geom_dataid[visible & has_texture] if model.mesh_texcoordnum[m]}
    heavy = [
        m for m in set(model.geom_dataid[visible]) - mapped if model.mesh_facenum[m] > HEAVY_FACES
    ]
    if not (heavy and tolerance):
        return model
    light = copy.copy(model)
    light.mesh_graphadr[:] = -1  # Convex hulls are never rendered.
    for mesh in heavy:
        vertices = light.mesh_vert[light.mesh_vertadr[mesh] :][: light.mesh_vertnum[mesh]]
        span = slice(light.mesh_faceadr[mesh], light.mesh_faceadr[mesh] + light.mesh_facenum[mesh])
        fewer_vertices, faces = _simplify_cached((vertices, light.mesh_face[span]), tolerance)
        if len(faces) > STALLED_FACES:
            fewer_vertices, faces = _simplify_cached((fewer_vertices, faces), tolerance, again=True)
        count = len(fewer_vertices)
        if len(faces) < light.mesh_facenum[mesh] and count <= light.mesh_normalnum[mesh]:
            vertices[:count] = fewer_vertices
            normals = light.mesh_normal[light.mesh_normaladr[mesh] :]
            normals[:count] = _normals(fewer_vertices, faces)
            light.mesh_face[span][: len(faces)] = light.mesh_facenormal[span][: len(faces)] = faces
            light.mesh_facenum[mesh] = len(faces)
    return light


def simplify(mesh: Mesh, tolerance: float) -> Mesh:
    """Merge nearby vertices, then collapse as many edges as leaves the surface in place."""
    # Edge collapse alone stalls on the screw holes and open seams of CAD models.
    merged = _merge_vertices(mesh, 2 * tolerance)
    return _collapse_edges(merged, tolerance, _Surface) if len(merged[1]) else mesh


def thin_out(mesh: Mesh, tolerance: float) -> Mesh:
    """Collapse edges as `simplify` does, with a slower measure that thin shells cannot fool."""
    return _collapse_edges(mesh, tolerance, _ExactSurface)


def _collapse_edges(mesh: Mesh, tolerance: float, sample: Callable[[Mesh], "_Surface"]) -> Mesh:
    vertices, faces = mesh
    size = np.ptp(vertices, axis=0).max()  # The library's thresholds suit a mesh of unit size.
    surface = sample(mesh)
    count = MIN_FACES
    while count < 0.8 * len(faces):
        points, triangles = fast_simplification.simplify(vertices / size, faces, target_count=count)
        candidate = points * size, triangles
        if len(triangles) and surface.distance(sample(candidate)) < tolerance:
            return candidate
        count = round(1.5 * max(count, len(triangles)))
    return mesh


def _merge_vertices(mesh: Mesh, cell: float) -> Mesh:
    """Vertex clustering: each cube of side `cell` keeps one vertex, at the mean of those in it."""
    _, owner = np.unique(np.floor(mesh[0] / cell), axis=0, return_inverse=True)
    owner = owner.ravel()
    sums = np.stack([np.bincount(owner, axis) for axis in mesh[0].T], axis=1)
    faces = owner[mesh[1]]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    # Starting each face at its lowest index removes repeats, but keeps both sides of a thin wall.
    faces = np.take_along_axis(faces, (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    return sums / np.bincount(owner)[:, None], np.unique(faces, axis=0)


class _Surface:
    """Points spread evenly over a mesh, each with its face's normal."""

    SAMPLES = 20_000

    def __init__(self, mesh: Mesh) -> None:
        rng = np.random.default_rng(0)
        corners = mesh[0][mesh[1]].astype(np.float64)
        normals = _face_normals(corners)
        areas = np.linalg.norm(normals, axis=1)
        faces = rng.choice(len(areas), self.SAMPLES, p=areas / areas.sum())
        weights = rng.dirichlet(np.ones(3), self.SAMPLES)
        self.triangles = corners[faces]
        self.points = np.einsum("nc,ncx->nx", weights, self.triangles)
        self.normals = normals[faces] / areas[faces, None]
        self.spacing = np.sqrt(areas.sum() / 2 / self.SAMPLES)
        self.tree = KDTree(self.points)

    def distance(self, other: "_Surface") -> float:
        """A symmetric distance, so that a lost part counts as well as a bulge."""
        return max(self._distance_to(other), other._distance_to(self))

    def _distance_to(self, other: "_Surface") -> float:
        gaps, nearest = other.tree.query(self.points)
        off_plane = np.abs(((self.points - other.points[nearest]) * other.normals[nearest]).sum(1))
        return float(np.quantile(np.maximum(off_plane, gaps - 2 * other.spacing), ERROR_QUANTILE))


class _ExactSurface(_Surface):
    """Measures to the triangles of several near points. The nearest may lie across a thin wall."""

    SAMPLES = 200_000  # Fewer would miss the slivers that CAD models are made of.

    def _distance_to(self, other: _Surface) -> float:
        points = self.points[:5000]
        _, nearest = other.tree.query(points, NEIGHBORS)
        distances = _distance_to_triangles(points[:, None], other.triangles[nearest])
        return float(np.quantile(distances.min(axis=1), ERROR_QUANTILE))


def _distance_to_triangles(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The distance from each point (..., 3) to its triangle (..., 3, 3)."""
    edges = np.roll(triangles, -1, axis=-2) - triangles
    offsets = points[..., None, :] - triangles
    along = ((offsets * edges).sum(-1) / (edges**2).sum(-1)).clip(0, 1)
    to_edges = np.linalg.norm(offsets - along[..., None] * edges, axis=-1).min(axis=-1)
    normals = np.cross(edges[..., 0, :], edges[..., 1, :])
    is_over = ((np.cross(edges, offsets) * normals[..., None, :]).sum(-1) >= 0).all(axis=-1)
    to_plane = abs((offsets[..., 0, :] * normals).sum(-1)) / np.linalg.norm(normals, axis=-1)
    return np.where(is_over, to_plane, to_edges)


def _face_normals(corners: np.ndarray) -> np.ndarray:
    """The faces' normals, each as long as twice its face's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = np.zeros_like(vertices)
    np.add.at(normals, faces, _face_normals(vertices[faces])[:, None])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)


def _simplify_cached(mesh: Mesh, tolerance: float, again: bool = False) -> Mesh:
    settings = f"{CACHE_VERSION} {tolerance} {fast_simplification.__version__}".encode()
    key = (b"thin " if again else b"") + settings + mesh[0].tobytes() + mesh[1].tobytes()
    cache = Cache("meshes", evict=False)
    if content := cache.read(key):
        with (
            suppress(ValueError, EOFError, zipfile.BadZipFile),
            np.load(io.BytesIO(content)) as saved,
        ):
            return saved["vertices"], saved["faces"]
    vertices, faces = (thin_out if again else simplify)(mesh, tolerance)
    buffer = io.BytesIO()
    np.savez(buffer, vertices=vertices, faces=faces)
    cache.write(key, buffer.getvalue())
    return vertices, faces
