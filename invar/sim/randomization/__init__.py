"""Appearance: factors that are drawn at random, recorded, and applied to one view."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.randomization import background, clutter, lights, materials, sensor, table
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera_model import CameraModel
from invar.sim.render.renderer import downsample_color
from invar.sim.scene import OTHER

# In order: a factor's draw may read the draws before it. Add new ones last, since a factor's
# place picks its random stream.
FACTORS: dict[str, type[Factor]] = {
    "lights": lights.Lights,
    "materials": materials.Materials,
    "table": table.ScenerySurfaces,
    "background": background.Background,
    "sensor": sensor.Sensor,
    "clutter": clutter.Clutter,
}

Appearance = dict[str, FactorParams]  # plain JSON, and enough to draw the view again


class RenderedView(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8
    mask: np.ndarray  # of what was really drawn, at the size that it was drawn


class DomainRandomizer:
    def __init__(self, supplies: TextureBank, fixed: Collection[str] = ()) -> None:
        for name in fixed:
            if name not in FACTORS:
                raise InvarError(f"There is no factor '{name}' to fix. {suggest(name, FACTORS)}")
        self.supplies, self.fixed = supplies, fixed
        self.calibrated: dict[str, CameraModel] = {}  # by camera
        self.factors = {name: factor(supplies) for name, factor in FACTORS.items()}

    def draw(self, rng: np.random.Generator, split: str) -> Appearance:
        """Draw every factor that is not fixed, from the families that belong to `split`."""
        appearance: Appearance = {}
        # A stream each, so that fixing one factor leaves the others as they were.
        for (name, factor), stream in zip(
            self.factors.items(), rng.spawn(len(FACTORS)), strict=True
        ):
            if name not in self.fixed:
                appearance[name] = factor.draw(stream, split, appearance)
        return appearance

    def views(self, shot: CameraShot, appearances: list[Appearance]) -> list[RenderedView]:
        """The clean view, and then one for each appearance."""
        return [self.render(shot, appearance) for appearance in [{}, *appearances]]

    def render(self, shot: CameraShot, appearance: Appearance) -> RenderedView:
        """An empty appearance gives the clean view."""
        factors = [(f, appearance[name]) for name, f in self.factors.items() if name in appearance]
        shot.renderer.look(shot.data, shot.viewpoint)
        for factor, drawn in factors:
            factor.stage(shot, drawn)
        image, mask = shot.renderer.colour(), shot.renderer.mask() if factors else shot.mask
        for factor, drawn in factors:
            image = factor.composite(image, mask, shot, drawn)
        image = downsample_color(image)
        if camera := self.calibrated.get(shot.viewpoint.name):
            image = self._as_calibrated(camera, image, mask, shot, appearance)
        for factor, drawn in factors:
            image = factor.develop(image, drawn)
        return RenderedView(image, mask)

    def _as_calibrated(
        self,
        camera: CameraModel,
        image: np.ndarray,
        mask: np.ndarray,
        shot: CameraShot,
        drawn: Appearance,
    ) -> np.ndarray:
        """The real camera's plate and noise stand in for the factors that were not drawn."""
        image, scene = camera.grade(image), shot.renderer.scene
        if not {"background", "table"} & set(drawn):
            kept = scene.is_foreground.copy()
            kept[[OTHER, *scene.geom_part[self.supplies.protected(scene)]]] = True  # and clutter
            image = camera.over_plate(image, kept.take(mask))
        return image if "sensor" in drawn else camera.add_noise(image)
