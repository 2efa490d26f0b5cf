"""What an appearance factor is, and what it is applied to."""

from abc import ABC, abstractmethod

import mujoco
import numpy as np

from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_mask


class CameraShot:
    """One state from one viewpoint. The clean view and every randomized one share it."""

    def __init__(self, renderer: Renderer, data: mujoco.MjData, viewpoint: Viewpoint) -> None:
        self.renderer, self.data, self.viewpoint = renderer, data, viewpoint
        self.camera = renderer.look(data, viewpoint)
        self.mask = renderer.mask()  # at the size that is drawn
        self.parts = set(np.flatnonzero(np.bincount(downsample_mask(self.mask).ravel())).tolist())
        self.foreground = renderer.scene.is_foreground.take(self.mask)


class Factor(ABC):
    """Draws a record, and applies it at one or more of three moments."""

    def __init__(self, supplies: TextureBank) -> None:
        self.supplies = supplies

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, split: str, earlier: dict[str, FactorParams]
    ) -> FactorParams:
        """It is not shown the scene, so that no draw can give away the task or its outcome."""

    def stage(self, shot: CameraShot, drawn: FactorParams) -> None:  # noqa: B027
        """Change the list of things to draw."""

    def composite(
        self, image: np.ndarray, mask: np.ndarray, shot: CameraShot, drawn: FactorParams
    ) -> np.ndarray:
        """Change the image at the size that it was drawn. `mask` is of what was staged."""
        return image

    def develop(self, image: np.ndarray, drawn: FactorParams) -> np.ndarray:
        """Change the image at its final size."""
        return image
