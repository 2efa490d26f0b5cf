"""The colours and patterns of the robot and the objects."""

import numpy as np

from invar.sim.appearance.factor import Drawn, Factor, Shot, seed
from invar.sim.appearance.surface import draw_palette, paint, swatches
from invar.sim.scene import Scene


class Materials(Factor):
    def draw(
        self, rng: np.random.Generator, scene: Scene, split: str, earlier: dict[str, Drawn]
    ) -> Drawn:
        return {
            "robot": draw_palette(rng, split, "robot", textured=0.5, plain=1),
            "object": draw_palette(rng, split, "object", textured=0.7, plain=3),
            "assignment_seed": seed(rng),
        }

    def stage(self, shot: Shot, drawn: Drawn) -> None:
        scene = shot.renderer.scene
        rng = np.random.default_rng(drawn["assignment_seed"])
        for role in ("robot", "object"):
            geoms = swatches(scene, scene.geoms(role))
            picks = rng.integers(len(drawn[role]), size=len(geoms)).tolist()
            paint(shot.renderer, role, drawn[role], {g: picks[n] for g, n in geoms.items()})
