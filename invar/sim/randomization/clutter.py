"""Things lying about that only the randomized view has. They never cover robot or objects."""

from collections.abc import Iterator

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams, uniform
from invar.sim.randomization.surface import Job, draw_palette, paint
from invar.sim.render import camera
from invar.sim.render.renderer import SUPERSAMPLE

MOST_PIECES = 12
CELL = 8  # the foreground is avoided in squares of this many drawn pixels
SHAPES = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "ellipsoid": mujoco.mjtGeom.mjGEOM_ELLIPSOID,
}
_VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)


class Clutter(Factor):
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        palette = draw_palette(rng, self.supplies, split, "clutter", textured=0.7, plain=3)
        pieces = [
            {
                "shape": str(rng.choice(list(SHAPES))),
                "at": uniform(rng, 0, 1, 2),  # shares of the frame's width and height
                "size": uniform(rng, 0.008, 0.06, 3),  # half its sides, over its distance
                "yaw": uniform(rng, 0, np.pi),
                "surface": int(rng.integers(len(palette))),
            }
            for _ in range(rng.integers(MOST_PIECES + 1))
        ]
        return {"palette": palette, "pieces": pieces}

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        if shot.camera["projection"] != "orthographic":
            scene = shot.renderer.scene
            kept = scene.is_foreground.copy()
            kept[scene.geom_part[self.supplies.protected(scene)]] = True
            jobs = list(_place(shot, drawn["pieces"], _rays_through(shot, kept.take(shot.mask))))
            paint(shot, self.supplies, "clutter", drawn["palette"], jobs)


def _place(shot: CameraShot, pieces: list[FactorParams], keep_clear: np.ndarray) -> Iterator[Job]:
    """Stand each piece on the scenery under its pixel, unless it could cross a `keep_clear` ray."""
    renderer, eye = shot.renderer, np.array(shot.camera["position"])
    scene, hit = renderer.scene, np.zeros(1, np.int32)
    margin = CELL / SUPERSAMPLE / shot.camera["focal"]
    for piece in pieces:
        x, y = np.multiply(piece["at"], (renderer.width, renderer.height))[:, None]
        (ray,) = camera.rays(shot.camera, x, y)
        # A camera often sits inside the mesh of its own housing, so start beyond that.
        start = eye + 0.05 * scene.model.stat.extent * ray
        along = mujoco.mj_ray(scene.model, shot.data, start, ray, _VISIBLE_GROUPS, True, -1, hit)
        if along < 0 or scene.is_foreground[scene.geom_part[hit[0]]]:
            continue
        foot = start + along * ray
        size = np.linalg.norm(foot - eye) * np.array(piece["size"])
        if piece["shape"] == "cylinder":
            size[1] = size[0]
        centre = foot + np.array([0, 0, size[2]])
        distance = np.linalg.norm(centre - eye)
        reach = np.arcsin(np.minimum(1, np.linalg.norm(size) / distance)) + margin
        if (keep_clear @ (centre - eye) / distance).max(initial=-1) < np.cos(reach):
            yield stand(shot, piece, size, foot)


def stand(shot: CameraShot, piece: FactorParams, size: np.ndarray, foot: np.ndarray) -> Job:
    cos, sin = np.cos(piece["yaw"]), np.sin(piece["yaw"])
    rotation, centre = np.array([cos, -sin, 0, sin, cos, 0, 0, 0, 1]), foot + size * (0, 0, 1)
    return shot.renderer.add(SHAPES[piece["shape"]], size, centre, rotation), piece["surface"]


def _rays_through(shot: CameraShot, pixels: np.ndarray) -> np.ndarray:
    """A ray through each cell that holds any of these pixels."""
    height, width = pixels.shape
    cells = np.logical_or.reduceat(pixels, np.arange(0, height, CELL), axis=0)
    rows, columns = np.nonzero(np.logical_or.reduceat(cells, np.arange(0, width, CELL), axis=1))
    x, y = (np.array([columns, rows]) + 0.5) * CELL / SUPERSAMPLE
    return camera.rays(shot.camera, x, y)
