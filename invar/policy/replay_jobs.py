"""A simulation worker's jobs on a user's demonstrations. MuJoCo is imported when one is called."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from invar.policy.episodes import CameraRig, PhotoFolders, ReplaySource
from invar.sim.envs.spec import EnvSpec


class ReplayInfo(NamedTuple):
    """The cameras from which stored states can be rendered, and a hash of what renders them."""

    cameras: list[str]
    default_cameras: list[str]
    state_columns: list[str]
    fingerprint: str


@dataclass(frozen=True)
class DescribeReplay:
    """Check that the first episode's states fit their model, and report its cameras."""

    source: ReplaySource

    def __call__(self) -> ReplayInfo:
        from invar.policy.replay import open_replay

        replay = open_replay(self.source)
        replay.states(0)
        replay.check_complete()
        cameras = (replay.cameras(), replay.default_cameras())
        return ReplayInfo(*cameras, replay.state_columns, replay.fingerprint())


@dataclass(frozen=True)
class ReadProprioception:
    """The environment's observation of each of an episode's states, as (steps, P)."""

    source: ReplaySource
    env: EnvSpec
    number: int
    keys: tuple[str, ...]

    def __call__(self) -> np.ndarray:
        from invar.policy.replay import external_env, open_replay, restore

        env = external_env(self.env)
        rows = open_replay(self.source).rows(self.number)
        observations = (restore(env, rows, step) for step in range(len(rows.state)))
        return np.array([env.proprioception(values, self.keys) for values in observations])


@dataclass(frozen=True)
class RenderReplay:
    """Render steps of an episode as (steps, views, H, W, 3) for each camera.

    The views are `random_views` randomized ones or, if that is 0, the clean one.
    """

    source: ReplaySource
    number: int
    steps: np.ndarray
    rig: CameraRig
    random_views: int
    photos: PhotoFolders

    def __call__(self) -> list[np.ndarray]:
        from invar.policy.rendering import render_states
        from invar.policy.replay import open_replay

        replay = open_replay(self.source)
        states = replay.states(self.number, self.steps.tolist())
        rng = np.random.default_rng([self.number, self.steps[0], 2])
        stage = replay.stage(self.number)
        return render_states(stage, states, self.rig, self.random_views, self.photos, rng)
