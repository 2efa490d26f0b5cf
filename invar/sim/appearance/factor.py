"""What an appearance factor is, and what it is applied to."""

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np

from invar.sim import camera
from invar.sim.renderer import Renderer
from invar.sim.scene import Scene

Drawn = dict[str, Any]


class Shot:
    """One state from one viewpoint. The clean view and every randomized one share it."""

    def __init__(
        self, renderer: Renderer, data: mujoco.MjData, viewpoint: camera.Viewpoint
    ) -> None:
        self.renderer, self.data, self.viewpoint = renderer, data, viewpoint
        renderer.look(data, viewpoint)
        self.mask = renderer.mask()  # at the size that is drawn
        self.camera = camera.describe(renderer.view, renderer.height, renderer.width)


class Factor(ABC):
    """Draws a record, and applies it at one or more of three moments."""

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, scene: Scene, split: str, earlier: dict[str, Drawn]
    ) -> Drawn: ...

    def stage(self, shot: Shot, drawn: Drawn) -> None:  # noqa: B027
        """Change the list of things to draw."""

    def composite(self, image: np.ndarray, shot: Shot, drawn: Drawn) -> np.ndarray:
        """Change the image at the size that it was drawn."""
        return image

    def develop(self, image: np.ndarray, drawn: Drawn) -> np.ndarray:
        """Change the image at its final size."""
        return image


def uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Any:
    """A draw that is short in JSON, and is applied exactly as it is recorded."""
    return np.round(rng.uniform(low, high, size), 3).tolist()


def seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
