"""Domain randomization: an appearance is sampled, recorded as JSON, and applied to a view."""

from collections.abc import Collection
from typing import NamedTuple

import mujoco
import numpy as np

from invar.errors import InvarError, suggest
from invar.sim.randomization import background, clutter, lights, materials, sensor, table
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.camera_model import CameraModel
from invar.sim.render.renderer import Renderer
from invar.sim.scene import OTHER

# A factor may read what those before it sampled. Add new ones last, since a factor's position
# picks its random stream.
FACTORS: dict[str, type[Factor]] = {
    "lights": lights.Lights,
    "materials": materials.Materials,
    "table": table.ScenerySurfaces,
    "background": background.Background,
    "sensor": sensor.Sensor,
    "clutter": clutter.Clutter,
}


class RenderedView(NamedTuple):
    """One view of a shot, and the mask of what it really shows."""

    image: np.ndarray  # (H, W, 3) uint8
    mask: np.ndarray  # (2H, 2W), still supersampled


class DomainRandomizer:
    """Samples appearances, and renders shots in them. The `fixed` factors are left clean.

    An object's color is part of what it is, so objects keep theirs unless `repaint_objects` is set.
    """

    def __init__(
        self, bank: TextureBank, fixed: Collection[str] = (), repaint_objects: bool = False
    ) -> None:
        for name in fixed:
            if name not in FACTORS:
                raise InvarError(f"There is no factor '{name}' to fix. {suggest(name, FACTORS)}")
        self.bank = bank
        self.fixed = fixed
        self.calibrated: dict[str, CameraModel] = {}  # by the camera's name
        self.factors = {name: factor(bank) for name, factor in FACTORS.items()}
        self.factors["materials"] = materials.Materials(bank, repaint_objects)

    def sample(self, rng: np.random.Generator, split: str) -> Appearance:
        """Sample every factor that is not fixed, from the families that belong to `split`."""
        appearance: Appearance = {}
        # Each factor has its own stream, so that fixing one leaves the others as they were.
        streams = rng.spawn(len(FACTORS))
        for (name, factor), stream in zip(self.factors.items(), streams, strict=True):
            if name not in self.fixed:
                appearance[name] = factor.sample(stream, split, appearance)
        return appearance

    def render_views(self, shot: CameraShot, appearances: list[Appearance]) -> list[RenderedView]:
        """Render the clean view, and then one view for each appearance."""
        return [self.render(shot, appearance) for appearance in [{}, *appearances]]

    def render(self, shot: CameraShot, appearance: Appearance) -> RenderedView:
        """Render a shot in an appearance. An empty one gives the clean view."""
        shot.renderer.set_state(shot.data, shot.viewpoint)
        image, opaque_mask = self._render_scene(shot, appearance, masked=bool(appearance))
        mask = shot.mask if opaque_mask is None else shot.renderer.over_translucent(opaque_mask)
        image = self._apply_calibration(RenderedView(image, mask), shot, appearance)
        return RenderedView(self._develop(image, appearance), mask)

    def frame(
        self, renderer: Renderer, data: mujoco.MjData, viewpoint: Viewpoint, appearance: Appearance
    ) -> np.ndarray:
        """The image of `render` alone, which saves the passes that only its masks need."""
        if viewpoint.name in self.calibrated:
            return self.render(CameraShot(renderer, data, viewpoint), appearance).image
        shot = CameraShot(renderer, data, viewpoint, masked=False)
        masked = any(factor.NEEDS_MASK for factor, _ in self._active(appearance))
        return self._develop(self._render_scene(shot, appearance, masked)[0], appearance)

    def _active(self, appearance: Appearance) -> list[tuple[Factor, FactorParams]]:
        names = [name for name in self.factors if name in appearance]
        return [(self.factors[name], appearance[name]) for name in names]

    def _render_scene(
        self, shot: CameraShot, appearance: Appearance, masked: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The image before the camera's response, and if `masked`, the mask of its opaque parts."""
        active = self._active(appearance)
        for factor, params in active:
            factor.apply_to_scene(shot, params)
        if not masked:
            return shot.renderer.downsample(shot.renderer.color()), None
        mask = shot.renderer.opaque_mask()
        image = shot.renderer.color()
        for factor, params in active:
            image = factor.apply_to_render(image, mask, shot, params)
        return shot.renderer.downsample(image), mask

    def _develop(self, image: np.ndarray, appearance: Appearance) -> np.ndarray:
        for factor, params in self._active(appearance):
            image = factor.apply_to_image(image, params)
        return image

    def _apply_calibration(
        self, view: RenderedView, shot: CameraShot, appearance: Appearance
    ) -> np.ndarray:
        """Grade as the real camera does. Its plate and noise stand in for the absent factors."""
        camera = self.calibrated.get(shot.viewpoint.name)
        if not camera:
            return view.image
        image = camera.grade(view.image)
        if not {"background", "table"} & set(appearance):
            scene = shot.renderer.scene
            kept = scene.is_foreground.copy()
            kept[[OTHER, *self.bank.protected_parts(scene)]] = True  # Clutter has the id OTHER.
            image = camera.over_plate(image, kept.take(view.mask))
        return image if "sensor" in appearance else camera.add_noise(image)
