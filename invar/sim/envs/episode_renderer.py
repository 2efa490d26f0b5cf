"""Rendering an episode: clean, in one appearance throughout, or with domain randomization."""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Protocol

import mujoco
import numpy as np

from invar._utils.images import SUFFIXES
from invar.sim.asset_folder import AssetFolder
from invar.sim.envs.base import SimEnv
from invar.sim.envs.clutter import SceneryClutter
from invar.sim.randomization import FACTORS, DomainRandomizer
from invar.sim.randomization.factor import CameraShot, Factor
from invar.sim.randomization.sampling import FactorParams
from invar.sim.randomization.surroundings import Surroundings
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import SUPERSAMPLE, Renderer
from invar.sim.scene import Scene


class Viewable(Protocol):
    """A scene in a state, with cameras. Every environment is one."""

    scene: Scene
    data: mujoco.MjData
    object_area: np.ndarray | None

    def viewpoint(self, camera: str) -> Viewpoint: ...


class EpisodeRenderer:
    """Renders an environment's current state. Create it, or call `new_episode`, after each reset.

    `factors` are sampled from the families of `split`, and the others stay clean.
    """

    def __init__(
        self,
        env: Viewable,
        cameras: Sequence[str],
        size: tuple[int, int],
        factors: Collection[str] = (),
        split: str = "train",
        seed: int = 0,
        bank: TextureBank | None = None,
        supersample: int = SUPERSAMPLE,
    ) -> None:
        self.env = env
        self.supersample = supersample
        self.cameras = cameras
        self.size = size
        self.factors = factors
        self.split = split
        self.bank = bank or texture_bank()
        self.renderer: Renderer | None = None
        self.new_episode(seed)

    @property
    def is_current(self) -> bool:
        """Whether it is open on the environment's present scene."""
        return self.renderer is not None and self.renderer.scene is self.env.scene

    def new_episode(self, seed: int) -> None:
        """Sample a new appearance. The meshes are uploaded again only if the scene is new."""
        if not self.is_current:
            self.close()
        if self.cameras and not self.renderer:
            self.renderer = Renderer(self.env.scene, *self.size, supersample=self.supersample)
        fixed = set(FACTORS) - set(self.factors)
        self.randomizer = DomainRandomizer(self.bank, fixed, repaint_objects=True)
        if "clutter" in self.factors:
            self.randomizer.factors["clutter"] = self._clutter()
        self.appearance = self.randomizer.sample(np.random.default_rng([seed, 1]), self.split)

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
            self.renderer = None

    def render(self, step: int = 0) -> np.ndarray:
        """(cameras, H, W, 3) in the episode's appearance. Only sensor noise changes with `step`."""
        appearance = dict(self.appearance)
        if sensor := appearance.get("sensor"):
            appearance["sensor"] = sensor | {"seed": sensor["seed"] + step}
        frames = np.empty((len(self.cameras), *self.size, 3), np.uint8)
        for index, camera in enumerate(self.cameras):
            assert self.renderer
            viewpoint = self.env.viewpoint(camera)
            frames[index] = self.randomizer.frame(
                self.renderer, self.env.data, viewpoint, appearance
            )
        return frames

    def render_randomized(self, rng: np.random.Generator, views: int) -> np.ndarray:
        """(views, cameras, H, W, 3), each in a new appearance from pretraining's randomizer."""
        randomizer = DomainRandomizer(self.bank)
        appearances = [randomizer.sample(rng, self.split) for _ in range(views)]
        frames = np.empty((views, len(self.cameras), *self.size, 3), np.uint8)
        for index, camera in enumerate(self.cameras):
            assert self.renderer
            shot = CameraShot(self.renderer, self.env.data, self.env.viewpoint(camera))
            frames[:, index] = [randomizer.render(shot, each).image for each in appearances]
        return frames

    def masks(self) -> np.ndarray:
        """(cameras, H, W) indices into `scene.parts`, of what `render` shows."""
        masks = np.empty((len(self.cameras), *self.size), np.uint16)
        for index, camera in enumerate(self.cameras):
            assert self.renderer
            viewpoint = self.env.viewpoint(camera)
            shot = CameraShot(self.renderer, self.env.data, viewpoint, masked=False)
            if clutter := self.appearance.get("clutter"):
                self.randomizer.factors["clutter"].apply_to_scene(shot, clutter)
            masks[index] = self.renderer.downsample(self.renderer.mask())
        return masks

    def _clutter(self) -> Factor:
        env = self.env
        if isinstance(env, SimEnv) and hasattr(env, "workspace"):
            return Surroundings(self.bank, env)
        lenses = []
        for camera in self.cameras:
            assert self.renderer
            lenses.append(self.renderer.set_state(env.data, env.viewpoint(camera)))
        return SceneryClutter(self.bank, env.scene, env.data, lenses, self.size, env.object_area)


class _CachingTextureBank(TextureBank):
    """Keeps recent pictures, since an episode asks for the same ones in every frame."""

    def make_picture(self, params: FactorParams, size: int) -> np.ndarray:
        return self._cached_picture(tuple(params.items()), size)

    @lru_cache(maxsize=512)  # noqa: B019
    def _cached_picture(self, params: tuple[tuple[str, object], ...], size: int) -> np.ndarray:
        return super().make_picture(dict(params), size)


@cache
def texture_bank(
    textures: str | None = None, backgrounds: str | None = None, protect: tuple[str, ...] = ()
) -> TextureBank:
    """A bank with the photographs of these folders, which remembers the pictures that it made."""
    return _CachingTextureBank(
        AssetFolder(textures, SUFFIXES, "textures") if textures else None,
        AssetFolder(backgrounds, SUFFIXES, "backgrounds") if backgrounds else None,
        protect=protect,
    )
