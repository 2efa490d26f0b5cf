"""An episode's frames: clean, in one appearance throughout, or in a new one at every step."""

from functools import cache, lru_cache

import mujoco
import numpy as np

from invar.policy.episodes import CameraRig, PhotoFolders, ShiftConfig
from invar.sim.envs.base import SimEnv
from invar.sim.randomization import FACTORS, Appearance, DomainRandomizer
from invar.sim.randomization.factor import CameraShot
from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.surroundings import Surroundings
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.renderer import Renderer, downsample_color


class Cameras:
    """Make them when `world` has just been reset."""

    def __init__(self, world: SimEnv, rig: CameraRig, look: ShiftConfig, seed: int) -> None:
        self.world, self.rig, self.split = world, rig, look.split
        self.renderer = Renderer(world.scene, *rig.size) if rig.cameras else None
        fixed = set(FACTORS) - set(look.factors)
        self.studio = DomainRandomizer(_supplies(look.photos), fixed)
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
        studio = DomainRandomizer(self.studio.supplies)
        return self._frames(data, studio, [studio.draw(rng, self.split) for _ in range(draws)])

    def _frames(
        self, data: mujoco.MjData, studio: DomainRandomizer, looks: list[Appearance]
    ) -> np.ndarray:
        frames = np.empty((len(looks), len(self.rig.cameras), *self.rig.size, 3), np.uint8)
        for index, camera in enumerate(self.rig.cameras):
            assert self.renderer
            viewpoint = self.world.viewpoint(camera)
            if any(looks):
                shot = CameraShot(self.renderer, data, viewpoint)
                frames[:, index] = [studio.render(shot, look).image for look in looks]
            else:  # which needs no masks
                self.renderer.look(data, viewpoint)
                frames[:, index] = downsample_color(self.renderer.colour())
        return frames


class _RememberingSupplies(TextureBank):
    """An episode asks for the same pictures in every frame."""

    def make_picture(self, drawn: FactorParams, size: int) -> np.ndarray:
        return self._made(tuple(drawn.items()), size)

    @lru_cache(maxsize=512)  # noqa: B019
    def _made(self, drawn: tuple[tuple[str, object], ...], size: int) -> np.ndarray:
        return super().make_picture(dict(drawn), size)


@cache
def _supplies(photos: PhotoFolders) -> TextureBank:
    libraries = photos.open()
    return _RememberingSupplies(libraries.get("textures"), libraries.get("backgrounds"))
