"""A policy is chosen and scored on layouts and appearances that it was never shown."""

import numpy as np

from invar.policy import rollout, simulation
from invar.policy.episodes import CameraRig, EpisodeResult, PhotoFolders, ShiftConfig
from invar.policy.train import train_policy
from invar.sim.randomization import DomainRandomizer
from tests.policy.tools import settings_of


def test_no_layout_serves_two_purposes(tmp_path, demos, workers, monkeypatch):
    asked = []

    def note(policy, layouts, look, workers):
        asked.append(({layout.seed for layout in layouts}, look))
        return [EpisodeResult(False, None, np.zeros((2, 1))) for _ in layouts]

    monkeypatch.setattr(rollout, "play", note)
    blind = settings_of("policy", cameras=[], validation_episodes=20)
    train_policy(blind, demos.folder, None, tmp_path / "policy", workers)
    for name, changes in {"val": {"split": "val"}, "test": {}, "fresh": {"seed": 1}}.items():
        config = settings_of("rollout", condition="all", episodes=20, **changes)
        rollout.rollout(tmp_path / "policy", config, tmp_path / name, workers)

    seeds, looks = zip(*asked[-4:], strict=True)
    shown = {demos.layout(number).seed for number in range(len(demos))}
    assert len(shown.union(*seeds)) == len(demos) + 4 * 20
    assert looks[0] == ShiftConfig()
    assert [look.split for look in looks[1:]] == ["val", "test", "test"]


def test_randomized_views_differ_and_come_from_the_train_split(demos, monkeypatch):
    splits, draw = set(), DomainRandomizer.draw
    monkeypatch.setattr(
        DomainRandomizer, "draw", lambda s, rng, split: splits.add(split) or draw(s, rng, split)
    )
    (demo, placed), rig = demos.read(0), CameraRig(("fixed",), (48, 48))
    clean, drawn = (
        simulation.draw(demos.layout(0), placed, demo.states[:1], rig, draws, PhotoFolders())[0]
        for draws in (0, 2)
    )
    assert splits == {"train"}
    for one, other in [(clean[0], drawn[0]), (drawn[0], drawn[1])]:
        assert abs(one.astype(int) - other).mean() > 10
