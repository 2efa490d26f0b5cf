"""Rendering a policy's cameras, each at its own size, and storing the states that they show."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from invar.policy.episodes import CameraRig, PhotoFolders, ShiftConfig, StateArrays
from invar.sim.envs.episode_renderer import EpisodeRenderer, Viewable, texture_bank
from invar.sim.state import EDITABLE, SceneState


class RigRenderer:
    """Renders a rig's cameras in one appearance. Call `new_episode` after each later reset."""

    def __init__(self, env: Viewable, rig: CameraRig, shift: ShiftConfig, seed: int) -> None:
        self.rig = rig
        bank = texture_bank(shift.photos.textures, shift.photos.backgrounds)
        # Each size's renderer has every camera, since the cameras decide where clutter may stand.
        self._renderers = {
            size: EpisodeRenderer(env, rig.cameras, size, shift.factors, shift.split, seed, bank)
            for size in dict.fromkeys(rig.sizes)
        }

    def new_episode(self, seed: int) -> None:
        for renderer in self._renderers.values():
            renderer.new_episode(seed)

    def close(self) -> None:
        for renderer in self._renderers.values():
            renderer.close()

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
    with closing(RigRenderer(env, rig, ShiftConfig(photos=photos), seed=0)) as renderer:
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
