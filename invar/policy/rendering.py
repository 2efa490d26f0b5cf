"""Rendering a policy's cameras, each at its own size, and storing the states that they show."""

from collections.abc import Sequence
from contextlib import closing
from typing import ClassVar

import numpy as np

from invar.policy.episodes import CameraRig, PhotoFolders, ShiftConfig, StateArrays
from invar.sim.envs.episode_renderer import EpisodeRenderer, Viewable, texture_bank
from invar.sim.state import EDITABLE, SceneState


class RigRenderer:
    """Renders a rig's cameras in one appearance. Get one with `for_episode`, and close it after.

    Uploading a scene's meshes costs as much as dozens of frames. So the last renderer that was
    closed stays on hand, in case the next episode has the same environment.
    """

    _idle: ClassVar["RigRenderer | None"] = None

    def __init__(self, env: Viewable, rig: CameraRig, shift: ShiftConfig, seed: int) -> None:
        self.rig = rig
        self._key = (env, rig, shift)
        bank = texture_bank(shift.photos.textures, shift.photos.backgrounds)
        # Each size's renderer has every camera, since the cameras decide where clutter may stand.
        self._renderers = {
            size: EpisodeRenderer(env, rig.cameras, size, shift.factors, shift.split, seed, bank)
            for size in dict.fromkeys(rig.sizes)
        }

    @classmethod
    def for_episode(
        cls, env: Viewable, rig: CameraRig, shift: ShiftConfig, seed: int
    ) -> "RigRenderer":
        """A renderer for an environment that has just been reset."""
        idle = cls._idle
        if idle is None or idle._key != (env, rig, shift):
            cls._free_idle()
            return cls(env, rig, shift, seed)
        cls._idle = None
        for renderer in idle._renderers.values():
            renderer.new_episode(seed)
        return idle

    def close(self) -> None:
        self._free_idle()
        RigRenderer._idle = self

    @classmethod
    def _free_idle(cls) -> None:
        for renderer in cls._idle._renderers.values() if cls._idle else ():
            renderer.close()
        cls._idle = None

    def render(self, step: int = 0) -> list[np.ndarray]:
        """(H, W, 3) for each camera."""
        frames = {size: renderer.render(step) for size, renderer in self._renderers.items()}
        return [frames[size][index] for index, size in enumerate(self.rig.sizes)]

    def render_randomized(self, rng: np.random.Generator, views: int) -> list[np.ndarray]:
        """(views, H, W, 3) for each camera."""
        frames = {size: r.render_randomized(rng, views) for size, r in self._renderers.items()}
        return [frames[size][:, index] for index, size in enumerate(self.rig.sizes)]


def render_states(
    env: Viewable,
    states: Sequence[SceneState],
    rig: CameraRig,
    random_views: int,
    photos: PhotoFolders,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """(states, views, H, W, 3) for each camera: `random_views` views, or else the clean one."""
    frames = []
    with closing(RigRenderer.for_episode(env, rig, ShiftConfig(photos=photos), seed=0)) as renderer:
        for state in states:
            env.scene.pose(state, env.data)
            if random_views:
                frames.append(renderer.render_randomized(rng, random_views))
            else:
                frames.append([frame[None] for frame in renderer.render()])
    return list(map(np.stack, zip(*frames, strict=True)))


def snapshot(env: Viewable) -> dict[str, np.ndarray]:
    """A copy of each array that decides how the scene looks now."""
    arrays = {name: getattr(env.data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
    arrays |= {name: getattr(env.scene.model, name) for name in EDITABLE}
    return {name: array.copy() for name, array in arrays.items()}


def stack_snapshots(snapshots: Sequence[dict[str, np.ndarray]]) -> tuple[np.ndarray, StateArrays]:
    """An episode's qpos, and whatever else changes after its reset, with a row for each step."""
    arrays = {name: np.array([step[name] for step in snapshots]) for name in snapshots[0]}
    qpos = arrays.pop("qpos")
    return qpos, {name: values for name, values in arrays.items() if (values != values[0]).any()}


def unstack_states(arrays: StateArrays, env: Viewable) -> list[SceneState]:
    """Each step's state. What `arrays` leave out stays as it is now in `env`."""
    now = snapshot(env)
    steps = (dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True))
    return [env.scene.state(**(now | step)) for step in steps]
