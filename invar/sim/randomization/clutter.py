"""Distractor objects that only the randomized view has. They never cover robot or objects."""

from collections.abc import Iterator

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, uniform
from invar.sim.randomization.surface import SurfaceAssignment, paint, sample_palette
from invar.sim.render import camera
from invar.sim.visibility import geom_corners

MAX_PIECES = 12
CELL = 8  # The foreground is avoided in squares of this many supersampled pixels.
SHAPES = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "ellipsoid": mujoco.mjtGeom.mjGEOM_ELLIPSOID,
}


class Clutter(Factor):
    """Stands random primitive shapes on the scenery, placed by where they appear in the frame."""

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        palette = sample_palette(rng, self.bank, split, "clutter", textured=0.7, plain=3)
        pieces = [
            {
                "shape": str(rng.choice(list(SHAPES))),
                "at": uniform(rng, 0, 1, 2),  # shares of the frame's width and height
                "size": uniform(rng, 0.008, 0.06, 3),  # half its sides, over its distance
                "yaw": uniform(rng, 0, np.pi),
                "surface": int(rng.integers(len(palette))),
            }
            for _ in range(rng.integers(MAX_PIECES + 1))
        ]
        return {"palette": palette, "pieces": pieces}

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        if shot.camera["projection"] != "orthographic":
            scene = shot.renderer.scene
            kept = scene.is_foreground.copy()
            kept[self.bank.protected_parts(scene)] = True
            keep_clear = _rays_through(shot, kept.take(shot.mask))
            assignments = list(_place(shot, params["pieces"], keep_clear))
            paint(shot, self.bank, "clutter", params["palette"], assignments)


def _place(
    shot: CameraShot, pieces: list[FactorParams], keep_clear: np.ndarray
) -> Iterator[SurfaceAssignment]:
    """Stand each piece on the scenery under its pixel, unless it could cross a `keep_clear` ray."""
    renderer = shot.renderer
    origin = np.array(shot.camera["position"])
    scene = renderer.scene
    margin = CELL / renderer.supersample / shot.camera["focal"]
    for piece in pieces:
        x, y = np.multiply(piece["at"], (renderer.width, renderer.height))[:, None]
        (ray,) = camera.rays(shot.camera, x, y)
        # A camera often sits inside the mesh of its own housing, so start beyond that.
        start = origin + 0.05 * scene.scale * ray
        along, hit = scene.first_hit(shot.data, start, ray)
        if along < 0 or scene.is_foreground[scene.geom_part[hit]]:
            continue
        foot = start + along * ray
        if _is_on_wall(shot, hit, foot - 1e-3 * ray):
            continue
        size = np.linalg.norm(foot - origin) * np.array(piece["size"])
        if piece["shape"] == "cylinder":
            size[1] = size[0]
        center = foot + np.array([0, 0, size[2]])
        distance = np.linalg.norm(center - origin)
        reach = np.arcsin(np.minimum(1, np.linalg.norm(size) / distance)) + margin
        if (keep_clear @ (center - origin) / distance).max(initial=-1) < np.cos(reach):
            yield add_piece(shot, piece, size, foot)


def _is_on_wall(shot: CameraShot, geom: int, point: np.ndarray) -> bool:
    """Whether a geom is tall, and a point just off its surface has nothing right under it."""
    scene = shot.renderer.scene
    if scene.geom_part[geom] in scene.walls:
        return True
    if geom_corners(scene.model, shot.data)[geom, :, 2].max() < scene.center(shot.data)[2]:
        return False
    drop, below = scene.first_hit(shot.data, point, np.array([0.0, 0.0, -1.0]))
    return below < 0 or drop > 0.01


def add_piece(
    shot: CameraShot, piece: FactorParams, size: np.ndarray, foot: np.ndarray
) -> SurfaceAssignment:
    """Add a piece of clutter to this view, with its underside at `foot`."""
    cos = np.cos(piece["yaw"])
    sin = np.sin(piece["yaw"])
    rotation = np.array([cos, -sin, 0, sin, cos, 0, 0, 0, 1])
    center = foot + size * (0, 0, 1)
    return shot.renderer.add(SHAPES[piece["shape"]], size, center, rotation), piece["surface"]


def _rays_through(shot: CameraShot, pixels: np.ndarray) -> np.ndarray:
    """A ray through each cell that holds any of these pixels."""
    height, width = pixels.shape
    cells = np.logical_or.reduceat(pixels, np.arange(0, height, CELL), axis=0)
    rows, columns = np.nonzero(np.logical_or.reduceat(cells, np.arange(0, width, CELL), axis=1))
    x, y = (np.array([columns, rows]) + 0.5) * CELL / shot.renderer.supersample
    return camera.rays(shot.camera, x, y)
