"""The surfaces of the table and of whatever else stands still."""

import mujoco
import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.surface import (
    assign_attachments,
    assign_visible,
    group_by_finish,
    paint,
    sample_palette,
)

GROUND = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD))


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
        flat = np.isin(scene.model.geom_type[geoms], GROUND)
        for slots, members in (("scenery", geoms[~flat]), ("floor", geoms[flat])):
            choices = {
                g: n % len(params[slots]) for g, n in group_by_finish(scene, members).items()
            }
            assignments = assign_visible(shot, choices)
            if slots == "scenery":
                assignments += assign_attachments(shot, self.bank, "scenery", len(params[slots]), 0)
            paint(shot, self.bank, slots, params[slots], assignments)
