import os
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import invar
from invar import InvarError
from invar.data.real import video
from invar.policy.episodes import EpisodeResult, ShiftConfig
from invar.policy.rollout import mean_scores, rollout, run_episodes, score_episode
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.envs.episode_renderer import EpisodeRenderer
from invar.sim.randomization import FACTORS
from invar.sim.randomization.lights import FAMILIES
from invar.sim.workers import WorkerPool
from tests.policy.tools import config_of, truncate_episodes


class ReplayPolicy:
    """A stand-in for a policy, which replays one demonstration's actions whatever it sees."""

    cameras = ("wrist",)
    frame_sizes = ((32, 32),)

    def __init__(self, actions):
        self.actions = actions
        self.frames = []

    def __call__(self, frames, proprioception):
        steps = 20 * len(self.frames) + np.arange(20)
        self.frames.append(frames["wrist"])
        chunk = self.actions[np.minimum(steps, len(self.actions) - 1)]
        return np.stack([chunk] * len(proprioception))


@pytest.mark.slow
def test_actions_reach_their_own_episode_and_appearance_leaves_physics_alone(demos):
    specs = [demos.spec(1), demos.spec(0)]
    on_clean, on_shifted, alone = (ReplayPolicy(demos.read(0).actions) for _ in range(3))
    with WorkerPool(1) as workers:
        clean = run_episodes(on_clean, specs, ShiftConfig(), workers)
        shifted = run_episodes(on_shifted, specs, ShiftConfig(CONDITIONS["all"], "test"), workers)
        run_episodes(alone, specs[:1], ShiftConfig(), workers)
    assert [episode.success for episode in clean] == [False, True]
    for episode, other in zip(clean, shifted, strict=True):
        np.testing.assert_array_equal(episode.states, other.states)
    assert abs(on_clean.frames[0].astype(int) - on_shifted.frames[0]).mean() > 10
    # Two episodes in one worker do not render into each other's frames.
    np.testing.assert_array_equal(alone.frames[1][0], on_clean.frames[1][0])


def test_a_condition_is_unseen_and_holds_still_through_an_episode():
    parts = [CONDITIONS[name] for name in ("lighting", "surfaces", "clutter")]
    assert sorted(sum(parts, ())) == sorted(CONDITIONS["all"]) == sorted(FACTORS)
    env = invar.make_env("builtin", "lift")
    env.reset(seed=0)
    frames = {}
    for name, factors in CONDITIONS.items():
        with closing(EpisodeRenderer(env, ["fixed"], (64, 64), factors, "test")) as renderer:
            frames[name] = renderer.render(step=0)
            later = renderer.render(step=1)
        assert np.array_equal(frames[name], later) == ("sensor" not in factors)
        if name == "all":
            assert renderer.appearance["lights"]["family"] in FAMILIES["test"]
            clutter = np.array([piece["at"] for piece in renderer.appearance["clutter"]["pieces"]])
            assert len(clutter) == 12
            assert (abs(clutter) > env.workspace).any(axis=1).all()
    assert len({frame.tobytes() for frame in frames.values()}) == len(CONDITIONS) - 1


def test_push_t_is_also_scored_by_its_coverage():
    episodes = [EpisodeResult(x > 0.9, x, np.zeros((3, 1))) for x in (0.25, 0.25, 1.0)]
    means = mean_scores(list(map(score_episode, episodes)))
    assert (means["success"], means["coverage"]) == pytest.approx((1 / 3, 0.5))
    assert list(means["intervals"]) == ["coverage", "success"]


def test_a_rollout_writes_videos_resumes_and_keeps_its_settings(
    policy_path, workers, tmp_path, monkeypatch
):
    monkeypatch.setattr("invar.policy.rollout.BATCH_SIZE", 1)
    truncate_episodes(monkeypatch, 9)
    config = config_of("rollout", videos=1)
    started = []

    def interrupted(policy, specs, *rest):
        started.append(specs[0])
        if len(started) == 2:
            raise KeyboardInterrupt
        return run_episodes(policy, specs, *rest)

    monkeypatch.setattr("invar.policy.rollout.run_episodes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rollout(policy_path, config, tmp_path, workers)
    result = rollout(policy_path, config, tmp_path, workers)
    assert started[0] != started[1] == started[2]
    assert len(result["episodes"]) == 2
    frame_count = video.index_video(tmp_path / "videos/episode-000.mp4").count
    assert frame_count == result["episodes"][0]["steps"] // 2 + 1
    with pytest.raises(InvarError, match="condition was clean and is now all"):
        rollout(policy_path, config_of("rollout", videos=1, condition="all"), tmp_path, workers)
    with pytest.raises(InvarError, match="'lift' has no unseen objects"):
        rollout(policy_path, config_of("rollout", condition="objects"), tmp_path, workers)


def test_a_dead_worker_is_explained():
    with WorkerPool(1) as workers, pytest.raises(InvarError, match="worker died"):
        workers.run([partial(os._exit, 1)])
