"""Clutter that stays where it is through an episode, whichever camera looks at it.

It stands clear of the workspace, since a policy could not tell a piece there from its target.
Nothing collides with it.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from invar.sim.envs.base import SimEnv
from invar.sim.randomization.clutter import MAX_PIECES, add_piece
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.surface import paint, sample_palette
from invar.sim.randomization.texture_bank import TextureBank

BORDER = 0.2  # m around the workspace
HALF_SIDES = 0.01, 0.045  # m
CLEARANCE = 0.03  # m
TRIES = 400


class Surroundings(Factor):
    """Clutter in the world's frame, for rollouts. Create it when `env` has just been reset."""

    def __init__(self, bank: TextureBank, env: SimEnv) -> None:
        super().__init__(bank)
        self.workspace = np.array(env.workspace)
        self.table = np.reshape(env.table, (2, 2))
        geoms = env.scene.geoms("robot", "object")
        centers = env.data.geom_xpos[geoms]
        radii = env.scene.model.geom_rbound[geoms]
        low = centers[:, 2] - radii < 2 * HALF_SIDES[1]
        self.occupied = centers[low, :2], radii[low]

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        palette = sample_palette(rng, self.bank, split, "clutter", textured=0.7, plain=3)
        pieces = [
            {
                "shape": str(rng.choice(["box", "cylinder", "ellipsoid"])),
                "at": place.tolist(),
                "size": size.tolist(),
                "yaw": rng.uniform(0, np.pi),
                "surface": int(rng.integers(len(palette))),
            }
            for place, size in islice(self._free_places(rng), MAX_PIECES)
        ]
        return {"palette": palette, "pieces": pieces}

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        assignments = [
            add_piece(shot, piece, np.array(piece["size"]), np.array([*piece["at"], 0]))
            for piece in params["pieces"]
        ]
        paint(shot, self.bank, "clutter", params["palette"], assignments)

    def _free_places(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        centers, radii = self.occupied
        for _ in range(TRIES):
            place = rng.uniform(-1, 1, 2) * (self.workspace + BORDER)
            size = rng.uniform(*HALF_SIDES, 3)
            radius = np.linalg.norm(size[:2])
            on_table = (self.table[:, 0] < place - radius) & (place + radius < self.table[:, 1])
            beside = (abs(place) > self.workspace + radius + CLEARANCE).any()
            gaps = np.linalg.norm(centers - place, axis=1) - radii - radius
            if on_table.all() and beside and (gaps > 0).all():
                centers = np.vstack([centers, place])
                radii = np.append(radii, radius)
                yield place, size
