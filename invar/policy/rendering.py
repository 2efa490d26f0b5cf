"""Rendering an episode: clean, under one appearance shift, or with domain randomization."""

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


class EpisodeRenderer:
    """Renders an environment's current state from a rig's cameras. Make one after each reset."""

    def __init__(self, env: SimEnv, rig: CameraRig, shift: ShiftConfig, seed: int) -> None:
        self.env = env
        self.rig = rig
        self.split = shift.split
        self.renderer = Renderer(env.scene, *rig.size) if rig.cameras else None
        self.textures = _texture_bank(shift.photos)
        self.randomizer = DomainRandomizer(self.textures, set(FACTORS) - set(shift.factors))
        self.randomizer.factors["clutter"] = Surroundings(self.textures, env)
        self.appearance = self.randomizer.sample(np.random.default_rng([seed, 1]), shift.split)

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()

    def set_state(self, qpos: np.ndarray) -> None:
        """Pose the scene as it was in a stored step, without simulating."""
        self.env.data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(self.env.scene.model, self.env.data)

    def render(self, step: int = 0) -> np.ndarray:
        """(cameras, H, W, 3) in the episode's appearance. Only sensor noise changes with `step`."""
        appearance = dict(self.appearance)
        if sensor := appearance.get("sensor"):
            appearance["sensor"] = sensor | {"seed": sensor["seed"] + step}
        return self._render(self.randomizer, [appearance])[0]

    def render_randomized(self, rng: np.random.Generator, views: int) -> np.ndarray:
        """(views, cameras, H, W, 3), each in a new appearance from pretraining's randomizer."""
        randomizer = DomainRandomizer(self.textures)
        return self._render(randomizer, [randomizer.sample(rng, self.split) for _ in range(views)])

    def _render(self, randomizer: DomainRandomizer, appearances: list[Appearance]) -> np.ndarray:
        frames = np.empty((len(appearances), len(self.rig.cameras), *self.rig.size, 3), np.uint8)
        for index, camera in enumerate(self.rig.cameras):
            assert self.renderer
            viewpoint = self.env.viewpoint(camera)
            if any(appearances):
                shot = CameraShot(self.renderer, self.env.data, viewpoint)
                frames[:, index] = [randomizer.render(shot, a).image for a in appearances]
            else:  # A clean frame needs no segmentation masks, so it skips their passes.
                self.renderer.set_state(self.env.data, viewpoint)
                frames[:, index] = downsample_color(self.renderer.color())
        return frames


class _CachingTextureBank(TextureBank):
    """Keeps recent pictures, since an episode asks for the same ones in every frame."""

    def make_picture(self, params: FactorParams, size: int) -> np.ndarray:
        return self._cached_picture(tuple(params.items()), size)

    @lru_cache(maxsize=512)  # noqa: B019
    def _cached_picture(self, params: tuple[tuple[str, object], ...], size: int) -> np.ndarray:
        return super().make_picture(dict(params), size)


@cache
def _texture_bank(photos: PhotoFolders) -> TextureBank:
    folders = photos.open()
    return _CachingTextureBank(folders.get("textures"), folders.get("backgrounds"))
