"""Clutter that stays in place through an episode of a scene whose layout is unknown."""

from collections.abc import Iterator, Sequence
from itertools import islice

import mujoco
import numpy as np

from invar.sim.randomization.clutter import MAX_PIECES, SHAPES, add_piece
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.surface import paint, sample_palette
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render import camera
from invar.sim.scene import Scene

# Lengths are in a unit that follows the robot's size and the cameras' field, about 1 m for an arm.
HALF_SIDES = 0.01, 0.045
CLEARANCE = 0.05  # around each object and goal
WIDE_CLEARANCE = 0.15  # the same, if it is unknown where else they might lie
HEADROOM = 0.15  # How far above the objects a piece may stand.
LEVEL = 0.01  # How uneven the ground under a piece may be.
USUAL_FIELD = 0.6  # m, the height of what a tabletop camera sees
PARKED_M = 5
TRIES = 200
CORNERS = np.array([(0, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])


class SceneryClutter(Factor):
    """Stands shapes on level scenery near the objects. Create it when the episode has just begun.

    Each piece is in the frame of one of the `cameras`. None touches the robot or hides an object or
    a goal, and none is in the `object_area`, where a policy could not tell it from its target.
    """

    def __init__(
        self,
        bank: TextureBank,
        scene: Scene,
        data: mujoco.MjData,
        cameras: Sequence[camera.CameraParams],
        size: tuple[int, int],
        object_area: np.ndarray | None,
    ) -> None:
        super().__init__(bank)
        self.scene = scene
        self.data = data
        self.cameras = cameras
        self.size = size
        self.object_area = object_area

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        palette = sample_palette(rng, self.bank, split, "clutter", textured=0.7, plain=3)
        pieces = [
            {
                "shape": str(rng.choice(list(SHAPES))),
                "at": foot.tolist(),
                "size": size.tolist(),
                "yaw": rng.uniform(0, np.pi),
                "surface": int(rng.integers(len(palette))),
            }
            for foot, size in islice(self._free_places(rng), MAX_PIECES)
        ]
        return {"palette": palette, "pieces": pieces}

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        assignments = [
            add_piece(shot, piece, np.array(piece["size"]), np.array(piece["at"]))
            for piece in params["pieces"]
        ]
        paint(shot, self.bank, "clutter", params["palette"], assignments)

    def _free_places(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        model = self.scene.model
        geoms = self.scene.geoms("robot")
        if not (len(geoms) and self.cameras):
            return
        robot = self.data.geom_xpos[geoms]
        middle = (robot.min(axis=0) + robot.max(axis=0)) / 2
        extent = (np.linalg.norm(robot - middle, axis=1) + model.geom_rbound[geoms]).max()
        targets, margins = task_targets(self.scene, self.data)
        focus = np.median(targets, axis=0) if len(targets) else middle
        field = max(self._field(params, focus) for params in self.cameras)
        unit = np.sqrt(min(extent, 2 * field) * field / USUAL_FIELD)
        centers = np.vstack([self.data.geom_xpos[geoms], targets])
        clearance = WIDE_CLEARANCE if self.object_area is None else CLEARANCE
        radii = np.append(model.geom_rbound[geoms], margins + clearance * unit)
        for _ in range(TRIES):
            above = focus + np.append(field * rng.uniform(-0.7, 0.7, 2), HEADROOM * unit)
            size = unit * rng.uniform(*HALF_SIDES, 3)
            if self._is_among_objects(above[:2], size[:2].max()):
                continue
            foot = self._ground(above, size[:2].max(), LEVEL * unit)
            if foot is None:
                continue
            center = foot + size * (0, 0, 1)
            radius = np.linalg.norm(size)
            is_free = (np.linalg.norm(centers - center, axis=1) > radii + radius).all()
            if (
                is_free
                and self._is_framed(center)
                and not self._hides(center, targets, radius + margins)
            ):
                centers = np.vstack([centers, center])
                radii = np.append(radii, radius)
                yield foot, size

    def _field(self, params: camera.CameraParams, point: np.ndarray) -> float:
        """The length (m) that the frame's longer side spans at a point's distance."""
        is_flat = params["projection"] == "orthographic"
        distance = 1 if is_flat else np.linalg.norm(point - params["position"])
        return float(distance * max(self.size) / params["focal"])

    def _is_among_objects(self, place: np.ndarray, half_side: float) -> bool:
        if self.object_area is None:
            return False
        low, high = self.object_area.T
        return bool(((low - half_side < place) & (place < high + half_side)).all())

    def _is_framed(self, point: np.ndarray) -> bool:
        pixels = np.vstack([camera.project(params, point[None]) for params in self.cameras])
        return bool(((pixels >= 0) & (pixels < self.size[::-1])).all(axis=1).any())

    def _ground(self, above: np.ndarray, half_side: float, tolerance: float) -> np.ndarray | None:
        """The point of scenery under `above`, if a square there is level."""
        scene = self.scene
        down = np.array([0, 0, -1.0])
        drops: list[float] = []
        for corner in CORNERS * half_side:
            drop, geom = scene.first_hit(self.data, above + np.append(corner, 0), down)
            if geom < 0 or scene.is_foreground[scene.geom_part[geom]]:
                return None
            drops.append(drop)
            if abs(drops[-1] - drops[0]) > tolerance:
                return None
        return above + drops[0] * down

    def _hides(self, center: np.ndarray, targets: np.ndarray, margins: np.ndarray) -> bool:
        for params in self.cameras:
            position = np.array(params["position"])
            sights = targets - position
            along = sights @ (center - position) / np.square(sights).sum(axis=1).clip(1e-12)
            nearest = position + along.clip(0, 1)[:, None] * sights
            if (np.linalg.norm(nearest - center, axis=1) < margins).any():
                return True
        return False


def task_targets(scene: Scene, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """The centers and radii of the objects, and of the sites that mark goals."""
    model = scene.model
    geoms = scene.geoms("object")
    sites = (model.site_group < 3) & (model.site_rgba[:, 3] > 0)
    sites &= np.array(scene.body_roles)[model.site_bodyid] != "robot"
    centers = np.vstack([data.geom_xpos[geoms], data.site_xpos[sites]])
    radii = np.append(model.geom_rbound[geoms], model.site_size[sites].max(axis=1))
    # robosuite parks what a task does not use far outside the scene, or under the floor.
    robot = data.geom_xpos[scene.geoms("robot")]
    base = np.median(robot, axis=0) if len(robot) else model.stat.center
    near = np.linalg.norm(centers - base, axis=1) < max(PARKED_M, model.stat.extent / 2)
    floors = data.geom_xpos[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, 2]
    near &= centers[:, 2] + radii > min(floors, default=-np.inf)
    return centers[near], radii[near]
