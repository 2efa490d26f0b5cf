"""What an appearance factor is, and what it is applied to."""

from abc import ABC, abstractmethod

import mujoco
import numpy as np

from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer, downsample_mask


class CameraShot:
    """One state from one viewpoint. The clean view and every randomized one share it."""

    def __init__(self, renderer: Renderer, data: mujoco.MjData, viewpoint: Viewpoint) -> None:
        self.renderer = renderer
        self.data = data
        self.viewpoint = viewpoint
        self.camera = renderer.set_state(data, viewpoint)
        self.mask = renderer.mask()  # (2H, 2W), still supersampled
        self.parts = set(np.flatnonzero(np.bincount(downsample_mask(self.mask).ravel())).tolist())
        self.foreground = renderer.scene.is_foreground.take(self.mask)


class Factor(ABC):
    """One axis of domain randomization, such as the lights.

    It samples JSON parameters, and applies them at one or more of three points in rendering.
    """

    def __init__(self, bank: TextureBank) -> None:
        self.bank = bank

    @abstractmethod
    def sample(self, rng: np.random.Generator, split: str, earlier: Appearance) -> FactorParams:
        """Sample this factor's parameters, given those of the `earlier` factors.

        The scene is withheld, so that appearance cannot give away the task or its outcome.
        """

    def apply_to_scene(self, shot: CameraShot, params: FactorParams) -> None:  # noqa: B027
        """Change MuJoCo's list of geoms and lights, before it is rendered."""

    def apply_to_render(
        self, image: np.ndarray, mask: np.ndarray, shot: CameraShot, params: FactorParams
    ) -> np.ndarray:
        """Change the supersampled render, whose parts `mask` gives."""
        return image

    def apply_to_image(self, image: np.ndarray, params: FactorParams) -> np.ndarray:
        """Change the image at its final size."""
        return image
