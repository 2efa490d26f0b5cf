"""What an appearance factor is, and what it is applied to."""

from abc import ABC, abstractmethod
from functools import cached_property

import mujoco
import numpy as np

from invar.sim.randomization.sampling import Appearance, FactorParams
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer


class CameraShot:
    """One state from one viewpoint. The clean view and every randomized one share it.

    Unless it is `masked`, its mask is only rendered on demand, before the renderer's next shot.
    """

    def __init__(
        self, renderer: Renderer, data: mujoco.MjData, viewpoint: Viewpoint, masked: bool = True
    ) -> None:
        self.renderer = renderer
        self.data = data
        self.viewpoint = viewpoint
        self.camera = renderer.set_state(data, viewpoint)
        self.parts = set(range(len(renderer.scene.parts)))  # those in the mask, if it is rendered
        if masked:
            counts = np.bincount(renderer.downsample(self.mask).ravel())
            self.parts = set(np.flatnonzero(counts).tolist())

    @cached_property
    def mask(self) -> np.ndarray:
        """The clean view's mask, (2H, 2W), still supersampled."""
        return self.renderer.mask()

    @cached_property
    def foreground(self) -> np.ndarray:
        return self.renderer.scene.is_foreground.take(self.mask)


class Factor(ABC):
    """One axis of domain randomization, such as the lights.

    It samples JSON parameters, and applies them at one or more of three points in rendering.
    """

    NEEDS_MASK = False
    """Whether it has an `apply_to_render`, for which a mask must be rendered."""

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
        """Change the supersampled render, whose opaque parts `mask` gives."""
        return image

    def apply_to_image(self, image: np.ndarray, params: FactorParams) -> np.ndarray:
        """Change the image at its final size."""
        return image
