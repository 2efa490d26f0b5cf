"""A policy is selected and scored on initial states and appearances that it never trained on."""

import numpy as np

from invar.policy import rollout
from invar.policy.episodes import CameraRig, EpisodeResult, ShiftConfig
from invar.policy.train import train_policy
from invar.sim.randomization import DomainRandomizer
from tests.policy.tools import config_of


def test_no_initial_state_serves_two_purposes(tmp_path, demos, workers, monkeypatch):
    calls = []

    def spy(policy, specs, shift, workers):
        calls.append(({spec.seed for spec in specs}, shift))
        return [EpisodeResult(False, None, np.zeros((2, 1))) for _ in specs]

    monkeypatch.setattr(rollout, "run_episodes", spy)
    blind = config_of("policy", cameras=[], validation_episodes=20)
    train_policy(blind, demos.folder, None, tmp_path / "policy", workers)
    for name, changes in {"val": {"split": "val"}, "test": {}, "fresh": {"seed": 1}}.items():
        config = config_of("rollout", condition="all", episodes=20, **changes)
        rollout.rollout(tmp_path / "policy", config, tmp_path / name, workers)

    seeds, shifts = zip(*calls[-4:], strict=True)
    trained_on = {demos.spec(number).seed for number in range(len(demos))}
    assert len(trained_on.union(*seeds)) == len(demos) + 4 * 20
    assert shifts[0] == ShiftConfig()
    assert [shift.split for shift in shifts[1:]] == ["val", "test", "test"]


def test_randomized_views_differ_and_come_from_the_train_split(demos, monkeypatch):
    splits = set()
    sample = DomainRandomizer.sample

    def spy(randomizer, rng, split):
        splits.add(split)
        return sample(randomizer, rng, split)

    monkeypatch.setattr(DomainRandomizer, "sample", spy)
    rig = CameraRig(("fixed",), ((48, 48),))
    (clean,) = demos.render_job(0, rig, [0])()[0][0]
    first, second = demos.render_job(0, rig, [0], random_views=2)()[0][0]
    assert splits == {"train"}
    for view, other in [(clean, first), (first, second)]:
        assert abs(view.astype(int) - other).mean() > 10
