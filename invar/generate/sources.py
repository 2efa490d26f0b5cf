"""Where states come from: our tasks, sampled poses, or a user's recording or simulator."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from invar.data.real.states import RecordedEpisode, read_recorded_episodes
from invar.data.shards import SPLITS
from invar.data.shards.manifest import CorpusInputs
from invar.errors import InvarError, require_extras
from invar.generate.config import RenderConfig
from invar.generate.plan import split_sizes
from invar.sim import mjcf
from invar.sim.asset_folder import AssetFolder
from invar.sim.envs.spec import EnvSpec
from invar.sim.nearby import NearbyPoses
from invar.sim.objects import meshes
from invar.sim.poses import sample_state
from invar.sim.randomization.texture_bank import TextureBank
from invar.sim.render.renderer import Renderer
from invar.sim.scene import Scene
from invar.sim.state import SceneState
from invar.sim.visibility import Visibility

if TYPE_CHECKING:
    from invar.sim.envs.task_env import TaskEnv

SEGMENTS = 30  # A recording with few episodes is cut into this many.
MIN_RECORDED_EPISODES = 3
ENOUGH_HELD_OUT = 5  # A bootstrap interval over fewer episodes means little.


@dataclass(frozen=True)
class EpisodeId:
    """All that decides an episode. Every sample's record holds these fields."""

    robot: str
    task: str
    split: str
    episode_seed: int


@dataclass(frozen=True)
class Episode:
    """A scene and its states, with the expert's actions and outcome if an expert made them."""

    scene: Scene
    states: Sequence[SceneState] | np.ndarray  # An array is (steps, nq).
    actions: np.ndarray | None = None  # (steps, nu)
    success: bool | None = None


class StateSource(Protocol):
    """Supplies the episodes that are rendered."""

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        """Pick an episode. `number` counts up through the episodes of a split."""

    def episode(self, episode_id: EpisodeId) -> Episode: ...

    def scene(self, episode_id: EpisodeId) -> Scene:
        """The episode's scene, without simulating it."""

    def renderer(self, scene: Scene) -> AbstractContextManager[Renderer]: ...

    def examples(self) -> list[Scene]:
        """One scene of each kind that this source makes."""

    def identity(self) -> CorpusInputs:
        """Hashes of the files that the config names, so that resuming can notice a change."""


def open_source(config: RenderConfig, bank: TextureBank = TextureBank()) -> StateSource:  # noqa: B008
    """The source that the config names. Varied scenes take their pictures from `bank`."""
    if config.demos or config.env:
        from invar.generate.demos import DemoStates, EnvStates

        if config.demos:
            return DemoStates(config, Path(config.demos))
        return EnvStates(config, EnvSpec(str(config.env)))
    if config.mjcf is None:
        return TaskRollouts(config, bank)
    path = Path(config.mjcf).expanduser()
    if not config.states:
        return SampledPoses(config, path)
    kind = JitteredStates if config.state_jitter else RecordedStates
    return kind(config, path, Path(config.states))


def sample_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**53))  # Any JSON reader keeps this many bits.


def open_renderer(scene: Scene, config: RenderConfig) -> Renderer:
    return Renderer(scene, *max(config.frame_sizes), config.mesh_tolerance)


def split_episodes(count: int, config: RenderConfig, gap: int = 0) -> dict[str, np.ndarray]:
    """Which of `count` recorded episodes each split gets. `gap` of them lie between two splits."""
    # The last ones are held out, so that a recording cut by time has only two seams.
    share = count * split_sizes(config)["val"] // config.pairs
    held_out = max(1, share, min(ENOUGH_HELD_OUT, count // 5))
    train, val, test = np.split(np.arange(count), [-2 * held_out - gap, -held_out])
    numbers = (train[: len(train) - gap], val[: len(val) - gap], test)
    # Each split is shuffled, since a small corpus stops before it has visited them all.
    shuffled = map(np.random.default_rng(config.seed).permutation, numbers)
    return dict(zip(SPLITS, shuffled, strict=True))


class TaskRollouts:
    """Episodes of the scripted experts, for the robots and tasks of the config's mix."""

    def __init__(self, config: RenderConfig, bank: TextureBank) -> None:
        require_extras("tasks")
        self.config = config
        self.bank = bank
        folder = config.meshes
        self.mesh_folder = AssetFolder(folder, meshes.SUFFIXES, "meshes") if folder else None
        self.robot_tasks = [(entry.robot, task) for entry in config.mix for task in entry.tasks]
        weights = [entry.weight / len(entry.tasks) for entry in config.mix for _ in entry.tasks]
        self.probabilities = np.divide(weights, sum(weights))

    def _env(self, episode_id: EpisodeId) -> "TaskEnv":
        from invar.sim.envs.task_env import TaskEnv
        from invar.sim.tasks.tabletop import Tabletop
        from invar.sim.tasks.varied_tabletop import VariedTabletop

        kinds = meshes.mesh_kinds(self.mesh_folder, episode_id.split) if self.mesh_folder else []
        is_varied = self.config.varied_scenes
        tabletop = partial(VariedTabletop, bank=self.bank) if is_varied else Tabletop
        return TaskEnv(
            episode_id.robot, episode_id.task, episode_id.split, meshes=kinds, tabletop=tabletop
        )

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        robot, task = self.robot_tasks[rng.choice(len(self.robot_tasks), p=self.probabilities)]
        return EpisodeId(robot, task, split, sample_seed(rng))

    def episode(self, episode_id: EpisodeId) -> Episode:
        from invar.sim.envs.task_env import run_expert

        env = self._env(episode_id)
        states, actions, success = run_expert(env, episode_id.episode_seed)
        return Episode(env.scene, states, actions, success if env.task.HAS_GOAL else None)

    def scene(self, episode_id: EpisodeId) -> Scene:
        env = self._env(episode_id)
        env.reset(seed=episode_id.episode_seed)
        return env.scene

    def renderer(self, scene: Scene) -> AbstractContextManager[Renderer]:
        return open_renderer(scene, self.config)

    def examples(self) -> list[Scene]:
        return [self.scene(EpisodeId(robot, task, "train", 0)) for robot, task in self.robot_tasks]

    def identity(self) -> CorpusInputs:
        return {"meshes": self.mesh_folder.hash} if self.mesh_folder else {}


class SampledPoses:
    """Random poses of a user's scene, around its keyframes."""

    def __init__(self, config: RenderConfig, path: Path) -> None:
        self.config = config
        visibility = Visibility().overridden(config.geom_groups, config.site_groups, config.hide)
        self._scene = mjcf.load_scene(path, visibility)

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        return EpisodeId(self._scene.name, "poses", split, sample_seed(rng))

    def episode(self, episode_id: EpisodeId) -> Episode:
        rng = np.random.default_rng(episode_id.episode_seed)
        config = self.config
        count = config.pairs_per_episode
        poses = [sample_state(rng, self._scene, config.pose_spread) for _ in range(count)]
        return Episode(self._scene, poses)

    def scene(self, episode_id: EpisodeId) -> Scene:
        return self._scene

    @cached_property
    def _shared_renderer(self) -> Renderer:
        return open_renderer(self._scene, self.config)

    def renderer(self, scene: Scene) -> AbstractContextManager[Renderer]:
        return nullcontext(self._shared_renderer)

    def examples(self) -> list[Scene]:
        return [self._scene]

    def identity(self) -> CorpusInputs:
        return {"scene": self._scene.hash}


class RecordedStates(SampledPoses):
    """A user's recorded episodes. The `episode_seed` of each is its index in the recording."""

    def __init__(self, config: RenderConfig, path: Path, states: Path) -> None:
        super().__init__(config, path)
        episodes = _read_episodes(self._scene, states)
        lengths = np.array([len(episode.qpos) for episode in episodes])
        self.state_count = int(lengths.sum())
        if self.state_count < len(SPLITS):
            raise InvarError(f"{states} has too few states: train, val and test need one each.")
        self.hash = _hash(episodes, lengths.tobytes())
        self.cut_by_time = len(episodes) < MIN_RECORDED_EPISODES
        if self.cut_by_time:
            segments = np.array_split(np.arange(self.state_count), min(SEGMENTS, self.state_count))
            arrays = _joined(episodes)
            episodes = [
                RecordedEpisode(**{name: values[rows] for name, values in arrays.items()})
                for rows in segments
            ]
        self.episodes = episodes
        # Neighbors in time look alike, so a segment is left out at each seam.
        gap = int(self.cut_by_time and len(episodes) >= len(SPLITS) + 2)
        self.numbers = split_episodes(len(episodes), config, gap)

    def choose(self, rng: np.random.Generator, split: str, number: int) -> EpisodeId:
        numbers = self.numbers[split]
        return EpisodeId(self._scene.name, "recorded", split, int(numbers[number % len(numbers)]))

    def episode(self, episode_id: EpisodeId) -> Episode:
        recorded = self.episodes[episode_id.episode_seed]
        return Episode(self._scene, mjcf.recorded_states(self._scene, recorded), recorded.action)

    def identity(self) -> CorpusInputs:
        return super().identity() | {
            "states": self.hash,
            "state_count": self.state_count,
            "cut_by_time": self.cut_by_time,
        }


class JitteredStates(SampledPoses):
    """Poses sampled around a recording's. They are all new, so every split uses all of it."""

    def __init__(self, config: RenderConfig, path: Path, states: Path) -> None:
        super().__init__(config, path)
        recorded = RecordedEpisode(**_joined(_read_episodes(self._scene, states)))
        self.hash = _hash([recorded])
        self.states = mjcf.recorded_states(self._scene, recorded)
        self.poses = NearbyPoses(self._scene.model, recorded.qpos, config.state_jitter)

    def episode(self, episode_id: EpisodeId) -> Episode:
        rng = np.random.default_rng(episode_id.episode_seed)
        poses = [
            self.poses.jitter_state(rng, self.states[int(rng.integers(len(self.states)))])
            for _ in range(self.config.pairs_per_episode)
        ]
        return Episode(self._scene, poses)

    def identity(self) -> CorpusInputs:
        return super().identity() | {"states": self.hash}


def _read_episodes(scene: Scene, states: Path) -> list[RecordedEpisode]:
    episodes = read_recorded_episodes(states.expanduser(), scene.model)
    qpos = np.concatenate([episode.qpos for episode in episodes])
    if problem := next(mjcf.implausible(scene.model, qpos), None):
        raise InvarError(f"In {states}, {problem}, and that the columns follow qpos.")
    return episodes


def _joined(episodes: list[RecordedEpisode]) -> dict[str, np.ndarray]:
    """Each field that all of the episodes have, with their rows one after another."""
    fields = {name: [vars(episode)[name] for episode in episodes] for name in vars(episodes[0])}
    return {
        name: np.concatenate(parts)
        for name, parts in fields.items()
        if all(part is not None for part in parts)
    }


def _hash(episodes: list[RecordedEpisode], suffix: bytes = b"") -> str:
    content = b"".join(values.tobytes() for values in _joined(episodes).values())
    return hashlib.sha256(content + suffix).hexdigest()[:16]
