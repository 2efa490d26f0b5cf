"""Fitting the shadow map to a view.

MuJoCo spreads it over the whole model. In a room of 10 m, one texel is then 2 cm wide, and a wrist
camera sees every shadow as a staircase.
"""

import mujoco
import numpy as np

from invar.sim import versions
from invar.sim.render import camera
from invar.sim.scene import Scene

FINE_ENOUGH = 1.0  # m. A shadow map with no greater half-width is left as it is.
MIN_RADIUS = 0.35  # m
_GRID = np.array([0.15, 0.5, 0.85])  # where the depth is measured, in shares of the frame


class ShadowFocus:
    """Narrows a context's shadow maps to a sphere around what the camera looks at."""

    def __init__(self, scene: Scene, context: mujoco.MjrContext) -> None:
        self._scene = scene
        self._context = context
        self._size = (0, 0)
        self._full_radius = context.shadowClip
        self._full_cone = context.shadowScale
        self._view: tuple[mujoco.MjData, camera.CameraParams, bool] | None = None

    def set_view(
        self,
        data: mujoco.MjData,
        params: camera.CameraParams,
        size: tuple[int, int],
        is_mounted: bool,
    ) -> None:
        self._size = size
        self._view = data, params, is_mounted

    def fit(self, mjv_scene: mujoco.MjvScene) -> None:
        """Fit the maps of the lights as they now are. The lighting itself does not change."""
        if self._full_radius <= FINE_ENOUGH:
            return
        lights = [light for light in mjv_scene.lights[: mjv_scene.nlight] if light.castshadow]
        if not lights:
            return
        center, radius = self._sphere()
        cone = 0.0
        for light in lights:
            direction = light.dir / np.linalg.norm(light.dir)
            offset = center - light.pos
            along = offset @ direction
            if versions.is_directional(light):
                light.pos[:] = center - along * direction
            else:  # A spot light's map stays centered on its axis.
                aside = np.linalg.norm(offset - along * direction)
                cone = max(cone, np.degrees(np.arctan2(aside + radius, along)) / light.cutoff)
        self._context.shadowClip = radius
        self._context.shadowScale = min(cone or self._full_cone, self._full_cone)

    def _sphere(self) -> tuple[np.ndarray, float]:
        assert self._view
        data, params, is_mounted = self._view
        scene = self._scene
        position = np.array(params["position"])
        center = scene.workspace_center(data)
        radius = max(scene.reach, float(np.linalg.norm(center - position)))
        if is_mounted:
            height, width = self._size
            x, y = (grid.ravel() for grid in np.meshgrid(width * _GRID, height * _GRID))
            rays = camera.rays(params, x, y)
            depths = [scene.first_hit(data, position, ray, scene.scenery)[0] for ray in rays]
            if seen := [depth for depth in depths if depth > 0]:
                depth = float(np.median(seen))
                center = position + depth * np.array(params["forward"])
                radius = 1.5 * depth
        # Moving in coarse steps keeps the edges of shadows from crawling in a video.
        radius = MIN_RADIUS * 2 ** (np.ceil(2 * np.log2(max(1, radius / MIN_RADIUS))) / 2)
        step = radius / 4
        return step * np.round(center / step), min(radius, self._full_radius)
