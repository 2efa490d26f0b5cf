"""The surfaces of the table and of whatever else stands still."""

import mujoco
import numpy as np

from invar.sim.appearance.factor import Drawn, Factor, Shot
from invar.sim.appearance.surface import draw_palette, paint, swatches
from invar.sim.scene import Scene


class Table(Factor):
    def draw(
        self, rng: np.random.Generator, scene: Scene, split: str, earlier: dict[str, Drawn]
    ) -> Drawn:
        return {
            "scenery": draw_palette(rng, split, "scenery", textured=0.85),
            "floor": draw_palette(rng, split, "floor", textured=0.85),
        }

    def stage(self, shot: Shot, drawn: Drawn) -> None:
        scene = shot.renderer.scene
        geoms = scene.geoms("scenery")
        geoms = geoms[
            np.isin(scene.geom_part[geoms], np.flatnonzero(np.bincount(shot.mask.ravel())))
        ]
        flat = scene.model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_PLANE
        for slots, members in (("scenery", geoms[~flat]), ("floor", geoms[flat])):
            choices = {g: n % len(drawn[slots]) for g, n in swatches(scene, members).items()}
            paint(shot.renderer, slots, drawn[slots], choices)
