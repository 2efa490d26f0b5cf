"""The surfaces of the table and of whatever else stands still."""

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.surface import assign_visible, group_by_finish, paint, sample_palette


class ScenerySurfaces(Factor):
    """Repaints the table, the floor and any other scenery."""

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        return {
            slots: sample_palette(rng, self.bank, split, slots, textured=0.85)
            for slots in ("scenery", "floor")
        }

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        scene = shot.renderer.scene
        geoms = self.bank.paintable(scene, "scenery")
        flat = scene.model.geom_type[geoms] == mujoco.mjtGeom.mjGEOM_PLANE
        for slots, members in (("scenery", geoms[~flat]), ("floor", geoms[flat])):
            choices = {
                g: n % len(params[slots]) for g, n in group_by_finish(scene, members).items()
            }
            paint(shot, self.bank, slots, params[slots], assign_visible(shot, choices))
