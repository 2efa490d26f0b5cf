"""`invar render` on a user's demonstrations, and in a user's environment."""

from collections import Counter

import numpy as np
import pytest

from invar.data.shards import SPLITS, Corpus
from invar.generate import RenderConfig
from invar.generate.pairs import make_samples
from invar.generate.plan import plan_shards
from invar.generate.setup import RenderSetup
from invar.generate.sources import split_episodes
from tests.helpers import cli_refuses, run_cli
from tests.policy.user_env import NAME, record, write_robomimic

SMALL = {"pairs": 6, "height": 64, "width": 64}


def test_demonstrations_become_pairs_of_their_own_states_and_splits_share_no_episode(tmp_path):
    path = write_robomimic(tmp_path / "d.hdf5", 4, radii=[0.05, 0.06, 0.07, 0.08])
    config = RenderConfig(demos=str(path), **SMALL)
    setup = RenderSetup(config)
    episodes = {split: set() for split in SPLITS}
    scenes = set()
    for plan in plan_shards(config):
        for sample in make_samples(setup, plan, Counter()):
            number = sample.record["episode_seed"]
            step = sample.record["step"]
            qpos, actions = record(number)
            np.testing.assert_allclose(sample.record["state"]["qpos"], qpos[step])
            np.testing.assert_allclose(sample.record["action"], actions[step])
            episodes[plan.split].add(number)
            scenes.add(sample.record["scene_hash"])
    assert episodes == {"train": {0, 1}, "val": {2}, "test": {3}}
    assert len(scenes) == 4


@pytest.mark.slow
def test_an_environment_gives_a_corpus_whose_manifest_cannot_open_it(tmp_path):
    flags = [word for name, value in SMALL.items() for word in (f"--{name}", value)]
    run_cli("render", "--env", NAME, *flags, "--workers", 1, "--out", tmp_path)
    records = [sample.record for sample in Corpus.open(tmp_path).samples("train", 4)]
    assert {(r["task"], r["camera"]["name"]) for r in records} == {("expert", "top")}
    for entry in records:
        assert np.linalg.norm(entry["state"]["qpos"][:2]) == pytest.approx(0.05 * entry["step"])
    assert "may not open" in cli_refuses("inspect", tmp_path, "--redraw", 1)


def test_a_recording_that_is_cut_by_time_leaves_a_gap_between_its_splits():
    numbers = split_episodes(30, RenderConfig(), gap=1)
    assert [(min(n), max(n)) for n in numbers.values()] == [(0, 17), (19, 23), (25, 29)]


def test_too_many_shards_are_refused_before_any_is_planned(tmp_path):
    output = cli_refuses(
        "render", "--pairs", 10**8, "--pairs-per-shard", 1, "--out", tmp_path / "c"
    )
    assert "100,000 shards" in output
    assert "--pairs-per-shard to 1000 or more" in output
    assert not (tmp_path / "c").exists()
    assert RenderConfig(pairs=10**8, pairs_per_shard=1000)
