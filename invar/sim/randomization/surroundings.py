"""Clutter that stays where it is through an episode, whichever camera looks at it.

It stands clear of the workspace, since a policy could not tell a piece there from its target.
Nothing collides with it.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from invar.sim.envs.base import SimEnv
from invar.sim.randomization.clutter import MOST_PIECES, stand
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.surface import draw_palette, paint
from invar.sim.randomization.texture_bank import TextureBank

BORDER = 0.2  # m around the workspace
HALF_SIDES = 0.01, 0.045  # m
CLEARANCE = 0.03  # m
TRIES = 400


class Surroundings(Factor):
    """Make it when `world` has just been reset."""

    def __init__(self, supplies: TextureBank, world: SimEnv) -> None:
        super().__init__(supplies)
        self.workspace, self.table = np.array(world.workspace), np.reshape(world.table, (2, 2))
        geoms = world.scene.geoms("robot", "object")
        centres, radii = world.data.geom_xpos[geoms], world.scene.model.geom_rbound[geoms]
        low = centres[:, 2] - radii < 2 * HALF_SIDES[1]
        self.taken = centres[low, :2], radii[low]

    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        palette = draw_palette(rng, self.supplies, split, "clutter", textured=0.7, plain=3)
        pieces = [
            {
                "shape": str(rng.choice(["box", "cylinder", "ellipsoid"])),
                "at": place.tolist(),
                "size": size.tolist(),
                "yaw": rng.uniform(0, np.pi),
                "surface": int(rng.integers(len(palette))),
            }
            for place, size in islice(self._free_places(rng), MOST_PIECES)
        ]
        return {"palette": palette, "pieces": pieces}

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        jobs = [
            stand(shot, piece, np.array(piece["size"]), np.array([*piece["at"], 0]))
            for piece in drawn["pieces"]
        ]
        paint(shot, self.supplies, "clutter", drawn["palette"], jobs)

    def _free_places(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        centres, radii = self.taken
        for _ in range(TRIES):
            place = rng.uniform(-1, 1, 2) * (self.workspace + BORDER)
            radius = np.linalg.norm((size := rng.uniform(*HALF_SIDES, 3))[:2])
            on_table = (
                (self.table[:, 0] < place - radius) & (place + radius < self.table[:, 1])
            ).all()
            beside = (abs(place) > self.workspace + radius + CLEARANCE).any()
            gaps = np.linalg.norm(centres - place, axis=1) - radii - radius
            if on_table and beside and (gaps > 0).all():
                centres, radii = np.vstack([centres, place]), np.append(radii, radius)
                yield place, size
