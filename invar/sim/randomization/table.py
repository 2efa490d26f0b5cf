"""The surfaces of the table and of whatever else stands still."""

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.surface import draw_palette, in_sight, paint, swatches


class ScenerySurfaces(Factor):
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        return {
            slots: draw_palette(rng, self.supplies, split, slots, textured=0.85)
            for slots in ("scenery", "floor")
        }

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:
        scene = shot.renderer.scene
        geoms = self.supplies.paintable(scene, "scenery")
        flat = scene.model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_PLANE
        for slots, members in (("scenery", geoms[~flat]), ("floor", geoms[flat])):
            choices = {g: n % len(drawn[slots]) for g, n in swatches(scene, members).items()}
            paint(shot, self.supplies, slots, drawn[slots], in_sight(shot, choices))
