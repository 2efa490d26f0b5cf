"""States from a user's simulator: those of its demonstrations, or of its environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from invar.data.real.demonstrations import open_demonstrations
from invar.data.real.recording import warn_of_problems
from invar.data.shards.manifest import CorpusInputs
from invar.errors import InvarError
from invar.generate.config import RenderConfig
from invar.generate.sources import (
    MIN_RECORDED_EPISODES,
    Episode,
    EpisodeId,
    open_renderer,
    sample_seed,
    split_episodes,
)
from invar.policy.episodes import ReplaySource
from invar.policy.external import env_label
from invar.policy.replay import DemoReplay, external_env
from invar.sim.envs.episode_renderer import Viewable
from invar.sim.envs.motion import episode_states
from invar.sim.envs.spec import EnvSpec
from invar.sim.nearby import NearbyPoses
from invar.sim.render.renderer import Renderer
from invar.sim.scene import Scene


class _SimulatorSource:
    """Keeps a renderer for as long as the episodes' scene stays the same."""

    def __init__(self, config: RenderConfig) -> None:
        self.config = config
        self._renderer: Renderer | None = None

    @contextmanager
    def renderer(self, scene: Scene) -> Iterator[Renderer]:
        if self._renderer and self._renderer.scene is not scene:
            self._renderer.close()
            self._renderer = None
        self._renderer = self._renderer or open_renderer(scene, self.config)
        yield self._renderer


class DemoStates(_SimulatorSource):
    """The states of a user's demonstrations. An `episode_seed` is the episode's index in them."""

    def __init__(self, config: RenderConfig, path: Path) -> None:
        super().__init__(config)
        demos = open_demonstrations(path)
        if len(demos) < MIN_RECORDED_EPISODES:
            raise InvarError(
                f"{path} has {len(demos)} episodes. Give at least {MIN_RECORDED_EPISODES}, since "
                "train, val and test each need their own."
            )
        source = ReplaySource.of(demos, config.env, config.mjcf, config.state_columns or ())
        self.replay = DemoReplay(source, (config.geom_groups, config.site_groups, config.hide))
        if self.replay.stage(0) is self.replay.env:
            _refuse_visibility(config)
        self.cameras = self.replay.cameras()
        self.default_cameras = self.replay.default_cameras()
        self.numbers = split_episodes(len(demos), config)

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        numbers = self.numbers[split]
        args = self.replay.demos.env_args
        name = args["env_name"] if args else self.replay.demos.KIND
        return EpisodeId(name, "demos", split, int(numbers[number % len(numbers)]))

    def episode(self, episode_id: EpisodeId) -> Episode:
        number = episode_id.episode_seed
        demos = self.replay.demos
        states = self.replay.states(number)
        actions = None
        if demos.ACTION in demos.columns:
            actions = demos.read(number, [demos.ACTION])[demos.ACTION]
            states = states[: len(actions)]
        scene = self.scene(episode_id)
        if jitter := self.config.state_jitter:
            rng = np.random.default_rng([self.config.seed, number])
            poses = NearbyPoses(scene.model, np.array([state.qpos for state in states]), jitter)
            return Episode(scene, [poses.jitter_state(rng, state) for state in states])
        return Episode(scene, states, actions)

    def scene(self, episode_id: EpisodeId) -> Scene:
        stage = self.replay.stage(episode_id.episode_seed)
        return _offer_cameras(stage, self.cameras, self.default_cameras)

    def examples(self) -> list[Scene]:
        return [_offer_cameras(self.replay.stage(0), self.cameras, self.default_cameras)]

    def identity(self) -> CorpusInputs:
        demos = self.replay.demos
        warn_of_problems(demos.path, demos.problems)
        return {"demonstrations": demos.fingerprint, "scene": self.replay.fingerprint()}


class EnvStates(_SimulatorSource):
    """Episodes of a user's environment, moved by its expert or else by random actions."""

    def __init__(self, config: RenderConfig, spec: EnvSpec) -> None:
        super().__init__(config)
        _refuse_visibility(config)
        self.spec = spec
        self.env = external_env(spec)

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        task = "expert" if self.env.has_expert else "random"
        return EpisodeId(env_label(self.spec), task, split, sample_seed(rng))

    def episode(self, episode_id: EpisodeId) -> Episode:
        states = episode_states(self.env, episode_id.episode_seed)
        return Episode(self._current_scene(), states)

    def scene(self, episode_id: EpisodeId) -> Scene:
        self.env.reset(seed=episode_id.episode_seed)
        return self._current_scene()

    def examples(self) -> list[Scene]:
        return [self._current_scene()]

    def identity(self) -> CorpusInputs:
        return {"environment": self.spec.fingerprint()}

    def _current_scene(self) -> Scene:
        return _offer_cameras(self.env, self.env.cameras, self.env.default_cameras)


def _offer_cameras(stage: Viewable, names: list[str], default: list[str]) -> Scene:
    """The stage's scene, which now lists the simulator's free cameras and its usual ones."""
    scene = stage.scene
    scene.free_cameras = {name: orbit for name in names if (orbit := stage.viewpoint(name).orbit)}
    scene.default_cameras = default
    return scene


def _refuse_visibility(config: RenderConfig) -> None:
    if config.geom_groups or config.site_groups or config.hide:
        raise InvarError(
            "An environment decides what it draws. Give --env a factory that returns "
            "invar.CustomEnv(env, geom_groups=..., site_groups=..., hide=...) instead."
        )
