"""An episode's frames: clean, in one appearance throughout, or in a new one at every step."""

from functools import cache, lru_cache

import mujoco
import numpy as np

from invar.policy.episodes import Look, Photos, Rig
from invar.sim.appearance import FACTORS, Appearance, Studio
from invar.sim.appearance.draws import Drawn
from invar.sim.appearance.factor import Shot
from invar.sim.appearance.supplies import Supplies
from invar.sim.appearance.surroundings import Surroundings
from invar.sim.renderer import Renderer, shrink_colour
from invar.sim.world import World


class Cameras:
    """Make them when `world` has just been reset."""

    def __init__(self, world: World, rig: Rig, look: Look, seed: int) -> None:
        self.world, self.rig, self.split = world, rig, look.split
        self.renderer = Renderer(world.scene, *rig.size) if rig.cameras else None
        fixed = set(FACTORS) - set(look.factors)
        self.studio = Studio(_supplies(look.photos), fixed)
        self.studio.factors["clutter"] = Surroundings(self.studio.supplies, world)
        self.appearance = self.studio.draw(np.random.default_rng([seed, 1]), look.split)

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()

    def see(self, data: mujoco.MjData, step: int) -> np.ndarray:
        """(cameras, H, W, 3), in the episode's own appearance."""
        appearance = dict(self.appearance)
        if sensor := appearance.get("sensor"):  # its noise alone is new in each frame
            appearance["sensor"] = sensor | {"seed": sensor["seed"] + step}
        return self._frames(data, self.studio, [appearance])[0]

    def randomized(self, data: mujoco.MjData, rng: np.random.Generator, draws: int) -> np.ndarray:
        """(draws, cameras, H, W, 3), by the randomizer that pretraining uses."""
        studio = Studio(self.studio.supplies)
        return self._frames(data, studio, [studio.draw(rng, self.split) for _ in range(draws)])

    def _frames(self, data: mujoco.MjData, studio: Studio, looks: list[Appearance]) -> np.ndarray:
        frames = np.empty((len(looks), len(self.rig.cameras), *self.rig.size, 3), np.uint8)
        for index, camera in enumerate(self.rig.cameras):
            assert self.renderer
            viewpoint = self.world.viewpoint(camera)
            if any(looks):
                shot = Shot(self.renderer, data, viewpoint)
                frames[:, index] = [studio.render(shot, look).image for look in looks]
            else:  # which needs no masks
                self.renderer.look(data, viewpoint)
                frames[:, index] = shrink_colour(self.renderer.colour())
        return frames


class _RememberingSupplies(Supplies):
    """An episode asks for the same pictures in every frame."""

    def make_picture(self, drawn: Drawn, size: int) -> np.ndarray:
        return self._made(tuple(drawn.items()), size)

    @lru_cache(maxsize=512)  # noqa: B019
    def _made(self, drawn: tuple[tuple[str, object], ...], size: int) -> np.ndarray:
        return super().make_picture(dict(drawn), size)


@cache
def _supplies(photos: Photos) -> Supplies:
    libraries = photos.open()
    return _RememberingSupplies(libraries.get("textures"), libraries.get("backgrounds"))
