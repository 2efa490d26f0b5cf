"""The surfaces of the table and of whatever else stands still."""

import mujoco
import numpy as np

from invar.sim.appearance.draws import Drawn
from invar.sim.appearance.factor import Factor, Shot
from invar.sim.appearance.surface import draw_palette, in_sight, paint, swatches


class Table(Factor):
    def draw(self, rng: np.random.Generator, split: str, earlier: dict[str, Drawn]) -> Drawn:
        return {
            slots: draw_palette(rng, self.supplies, split, slots, textured=0.85)
            for slots in ("scenery", "floor")
        }

    def stage(self, shot: Shot, drawn: Drawn) -> None:
        scene = shot.renderer.scene
        geoms = self.supplies.paintable(scene, "scenery")
        flat = scene.model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_PLANE
        for slots, members in (("scenery", geoms[~flat]), ("floor", geoms[flat])):
            choices = {g: n % len(drawn[slots]) for g, n in swatches(scene, members).items()}
            paint(shot, self.supplies, slots, drawn[slots], in_sight(shot, choices))
