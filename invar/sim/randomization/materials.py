"""The colors and patterns of the robot and the objects."""

import numpy as np

from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams, seed
from invar.sim.randomization.surface import (
    assign_attachments,
    assign_visible,
    group_by_finish,
    paint,
    sample_palette,
)
from invar.sim.randomization.texture_bank import TextureBank


class Materials(Factor):
    """Repaints the robot, and the objects if asked to, each from its own palette of surfaces."""

    def __init__(self, bank: TextureBank, repaint_objects: bool = False) -> None:
        super().__init__(bank)
        self.repaint_objects = repaint_objects

    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        params = {
            "robot": sample_palette(rng, self.bank, split, "robot", textured=0.5, plain=1),
            "object": sample_palette(rng, self.bank, split, "object", textured=0.7, plain=3),
            "assignment_seed": seed(rng),
        }
        if not self.repaint_objects:
            del params["object"]  # It is sampled anyway, so that the robot looks the same.
        return params

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:
        scene = shot.renderer.scene
        assignment_seed = params["assignment_seed"]
        rng = np.random.default_rng(assignment_seed)
        for role in ("robot", "object"):
            if role not in params:
                continue
            geoms = group_by_finish(scene, self.bank.paintable(scene, role))
            picks = rng.integers(len(params[role]), size=len(geoms)).tolist()
            choices = {geom: picks[number] for geom, number in geoms.items()}
            assignments = assign_visible(shot, choices)
            count = len(params[role])
            assignments += assign_attachments(shot, self.bank, role, count, assignment_seed)
            paint(shot, self.bank, role, params[role], assignments)
