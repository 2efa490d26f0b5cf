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
from invar.sim.scene import Scene

# Lengths are in units of the radius of the robot and its objects, which is about 1 m for an arm.
HALF_SIDES = 0.01, 0.045
REACH = 0.6  # How far from the objects a piece may stand.
CLEARANCE = 0.1  # around each object and goal
HEADROOM = 0.15  # How far above the objects a piece may stand.
LEVEL = 0.01  # How uneven the ground under a piece may be.
TRIES = 200
CORNERS = np.array([(0, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])


class SceneryClutter(Factor):
    """Stands shapes on level scenery near the objects. Create it when the episode has just begun.

    No piece touches the robot, or hides an object or a goal from any of the camera `positions`.
    """

    def __init__(
        self, bank: TextureBank, scene: Scene, data: mujoco.MjData, positions: Sequence[np.ndarray]
    ) -> None:
        super().__init__(bank)
        self.scene = scene
        self.data = data
        self.positions = positions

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
        geoms = self.scene.geoms("robot", "object")
        if not len(geoms):
            return
        middle, unit = self.scene.bounds(self.data)
        targets, margins = self._targets()
        focus = np.median(targets, axis=0) if len(targets) else middle
        centers = np.vstack([self.data.geom_xpos[geoms], targets])
        radii = np.append(model.geom_rbound[geoms], margins + CLEARANCE * unit)
        for _ in range(TRIES):
            above = focus + unit * np.array([*rng.uniform(-REACH, REACH, 2), HEADROOM])
            size = unit * rng.uniform(*HALF_SIDES, 3)
            foot = self._ground(above, size[:2].max(), LEVEL * unit)
            if foot is None:
                continue
            center = foot + size * (0, 0, 1)
            radius = np.linalg.norm(size)
            is_free = (np.linalg.norm(centers - center, axis=1) > radii + radius).all()
            if is_free and not self._hides(center, targets, radius + margins):
                centers = np.vstack([centers, center])
                radii = np.append(radii, radius)
                yield foot, size

    def _targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The centers and radii of the objects, and of the sites that are drawn."""
        model = self.scene.model
        geoms = self.scene.geoms("object")
        sites = (model.site_group < 3) & (model.site_rgba[:, 3] > 0)
        sites &= np.array(self.scene.body_roles)[model.site_bodyid] != "robot"
        centers = np.vstack([self.data.geom_xpos[geoms], self.data.site_xpos[sites]])
        return centers, np.append(model.geom_rbound[geoms], model.site_size[sites].max(axis=1))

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
        for position in self.positions:
            sights = targets - position
            along = sights @ (center - position) / np.square(sights).sum(axis=1).clip(1e-12)
            nearest = position + along.clip(0, 1)[:, None] * sights
            if (np.linalg.norm(nearest - center, axis=1) < margins).any():
                return True
        return False
