from contextlib import closing

import numpy as np
import pytest

import invar
from invar import InvarError
from invar.data.real import video
from invar.policy import rollout as rolling
from invar.policy.cameras import Cameras
from invar.policy.config import CONDITIONS
from invar.policy.episodes import CameraRig, ShiftConfig
from invar.policy.rollout import play, rollout
from invar.policy.workers import Workers
from invar.sim.randomization import FACTORS
from invar.sim.randomization.lights import FAMILIES
from tests.policy.tools import settings_of


class Replay:
    """Stands in for a policy: it plays one demonstration's actions, whatever it sees."""

    cameras, _about = ("wrist",), {"frame_size": (32, 32)}

    def __init__(self, actions):
        self.actions, self.step, self.frames = actions, 0, []

    def __call__(self, frames, poses):
        self.frames.append(frames["wrist"])
        self.step += 20
        chunk = self.actions[
            np.minimum(np.arange(self.step - 20, self.step), len(self.actions) - 1)
        ]
        return np.stack([chunk] * len(poses))


def test_actions_reach_their_own_episode_and_appearance_leaves_physics_alone(demos, workers):
    layouts, actions = [demos.layout(1), demos.layout(0)], demos.read(0)[0].actions
    plain, shifted = Replay(actions), Replay(actions)
    clean = play(plain, layouts, ShiftConfig(), workers)
    changed = play(shifted, layouts, ShiftConfig(CONDITIONS["all"], "test"), workers)
    assert [outcome.success for outcome in clean] == [False, True]
    for one, other in zip(clean, changed, strict=True):
        np.testing.assert_array_equal(one.states, other.states)
    assert abs(plain.frames[0].astype(int) - shifted.frames[0]).mean() > 10

    alone = Replay(actions)  # two episodes in one worker do not draw into each other's frames
    play(alone, layouts[:1], ShiftConfig(), workers)
    np.testing.assert_array_equal(alone.frames[1][0], plain.frames[1][0])


def test_a_condition_is_unseen_and_holds_still_through_an_episode():
    parts = [CONDITIONS[name] for name in ("lighting", "surfaces", "clutter")]
    assert sorted(sum(parts, ())) == sorted(CONDITIONS["all"]) == sorted(FACTORS)
    env, rig = invar.make_env("builtin", "lift"), CameraRig(("fixed",), (64, 64))
    env.reset(seed=0)
    frames = {}
    for name, factors in CONDITIONS.items():
        with closing(Cameras(env, rig, ShiftConfig(factors, "test"), 0)) as cameras:
            frames[name], later = cameras.see(env.data, 0), cameras.see(env.data, 1)
        assert np.array_equal(frames[name], later) == ("sensor" not in factors)
        if name == "all":
            assert cameras.appearance["lights"]["family"] in FAMILIES["test"]
            places = np.array([piece["at"] for piece in cameras.appearance["clutter"]["pieces"]])
            assert len(places) == 12
            assert (abs(places) > env.workspace).any(axis=1).all()
    assert len({frame.tobytes() for frame in frames.values()}) == len(CONDITIONS) - 1


def test_a_rollout_films_resumes_and_keeps_its_settings(
    policy_path, workers, tmp_path, monkeypatch
):
    monkeypatch.setattr(rolling, "BATCH", 1)
    config, played = settings_of("rollout", videos=1), []

    def stopping(policy, layouts, *rest):
        played.append(layouts[0])
        if len(played) == 2:
            raise KeyboardInterrupt
        return play(policy, layouts, *rest)

    monkeypatch.setattr(rolling, "play", stopping)
    with pytest.raises(KeyboardInterrupt):
        rollout(policy_path, config, tmp_path, workers)
    result = rollout(policy_path, config, tmp_path, workers)
    assert played[0] != played[1] == played[2]
    assert len(result["episodes"]) == 2
    film = video.index(tmp_path / "videos/episode-000.mp4")
    assert film.count == result["episodes"][0]["steps"] // 2 + 1
    with pytest.raises(InvarError, match="condition was clean and is now all"):
        rollout(policy_path, settings_of("rollout", videos=1, condition="all"), tmp_path, workers)
    with pytest.raises(InvarError, match="'lift' has no unseen objects"):
        rollout(policy_path, settings_of("rollout", condition="objects"), tmp_path, workers)


def test_a_dead_worker_is_explained():
    with Workers(1) as workers:
        for process in workers._worker(0)._processes.values():
            process.kill()
        with pytest.raises(InvarError, match="worker died"):
            workers.one("describe", None, "lift")
