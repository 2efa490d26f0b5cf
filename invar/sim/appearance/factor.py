"""What an appearance factor is, and what it is applied to."""

from abc import ABC, abstractmethod

import mujoco
import numpy as np

from invar.sim.appearance.draws import Drawn
from invar.sim.appearance.supplies import Supplies
from invar.sim.camera import Viewpoint
from invar.sim.renderer import Renderer, shrink_mask


class Shot:
    """One state from one viewpoint. The clean view and every randomized one share it."""

    def __init__(self, renderer: Renderer, data: mujoco.MjData, viewpoint: Viewpoint) -> None:
        self.renderer, self.data, self.viewpoint = renderer, data, viewpoint
        self.camera = renderer.look(data, viewpoint)
        self.mask = renderer.mask()  # at the size that is drawn
        self.parts = set(np.flatnonzero(np.bincount(shrink_mask(self.mask).ravel())).tolist())
        self.foreground = renderer.scene.is_foreground.take(self.mask)


class Factor(ABC):
    """Draws a record, and applies it at one or more of three moments."""

    def __init__(self, supplies: Supplies) -> None:
        self.supplies = supplies

    @abstractmethod
    def draw(self, rng: np.random.Generator, split: str, earlier: dict[str, Drawn]) -> Drawn:
        """It is not shown the scene, so that no draw can give away the task or its outcome."""

    def stage(self, shot: Shot, drawn: Drawn) -> None:  # noqa: B027
        """Change the list of things to draw."""

    def composite(
        self, image: np.ndarray, mask: np.ndarray, shot: Shot, drawn: Drawn
    ) -> np.ndarray:
        """Change the image at the size that it was drawn. `mask` is of what was staged."""
        return image

    def develop(self, image: np.ndarray, drawn: Drawn) -> np.ndarray:
        """Change the image at its final size."""
        return image
