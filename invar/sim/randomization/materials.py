"""The colours and patterns of the robot and the objects."""

import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams, seed
from invar.sim.randomization.surface import draw_palette, in_sight, paint, swatches


class Materials(Factor):
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        return {
            "robot": draw_palette(rng, self.supplies, split, "robot", textured=0.5, plain=1),
            "object": draw_palette(rng, self.supplies, split, "object", textured=0.7, plain=3),
            "assignment_seed": seed(rng),
        }

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        scene = shot.renderer.scene
        rng = np.random.default_rng(drawn["assignment_seed"])
        for role in ("robot", "object"):
            geoms = swatches(scene, self.supplies.paintable(scene, role))
            picks = rng.integers(len(drawn[role]), size=len(geoms)).tolist()
            jobs = in_sight(shot, {geom: picks[number] for geom, number in geoms.items()})
            paint(shot, self.supplies, role, drawn[role], jobs)
