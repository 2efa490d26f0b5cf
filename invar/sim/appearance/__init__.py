"""Appearance: factors that are drawn at random, recorded, and applied to one view."""

from collections.abc import Collection
from typing import Any

import numpy as np

from invar.sim.appearance import background, lights, materials, sensor, table
from invar.sim.appearance.factor import Factor, Shot
from invar.sim.renderer import shrink_colour
from invar.sim.scene import Scene

# In order: a factor's draw may read the draws before it.
FACTORS: dict[str, Factor] = {
    "lights": lights.Lights(),
    "materials": materials.Materials(),
    "table": table.Table(),
    "background": background.Background(),
    "sensor": sensor.Sensor(),
}

Appearance = dict[str, dict[str, Any]]  # plain JSON, and enough to draw the view again


def draw(rng: np.random.Generator, scene: Scene, split: str, fixed: Collection[str]) -> Appearance:
    """Draw every factor that is not `fixed`, from the families that belong to `split`."""
    appearance: Appearance = {}
    # A stream each, so that fixing one factor leaves the others as they were.
    for (name, factor), stream in zip(FACTORS.items(), rng.spawn(len(FACTORS)), strict=True):
        if name not in fixed:
            appearance[name] = factor.draw(stream, scene, split, appearance)
    return appearance


def render(shot: Shot, appearance: Appearance) -> np.ndarray:
    """(H, W, 3) uint8. An empty appearance gives the clean view."""
    factors = [(factor, appearance[name]) for name, factor in FACTORS.items() if name in appearance]
    shot.renderer.look(shot.data, shot.viewpoint)
    for factor, drawn in factors:
        factor.stage(shot, drawn)
    image = shot.renderer.colour()
    for factor, drawn in factors:
        image = factor.composite(image, shot, drawn)
    image = shrink_colour(image)
    for factor, drawn in factors:
        image = factor.develop(image, drawn)
    return image
