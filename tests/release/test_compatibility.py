"""What commit 692b614 wrote still opens, and gives the outputs that it gave then.

make_fixtures.py wrote `692b614/`, and recorded those outputs in its `expected.json`. A failure here
means that users' folders would break or change, so mend the code and keep the fixtures.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import invar
from invar.data.shards import SPLITS, Corpus
from tests.helpers import run_cli
from tests.release.tools import FIXTURES, unpack_fixtures

RECIPE = Path(__file__).with_name("recipe.yaml")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
with np.load(FIXTURES / "inputs.npz") as inputs:
    FRAMES = inputs["frames"]
    POSE = inputs["pose"]


@pytest.fixture(autouse=True)
def _work_in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_fixtures(tmp_path))


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_features(encoder, expected, atol=1e-4):
    features = invar.load(encoder)(FRAMES[0])
    np.testing.assert_allclose(features.cls, expected["cls"], atol=atol)
    np.testing.assert_allclose(features.patches, expected["patches"], atol=atol)


def test_the_corpus_verifies_and_gives_the_same_samples():
    run_cli("inspect", "corpus")
    corpus = Corpus.open(Path("corpus"))
    samples = [sample for split in SPLITS for sample in corpus.samples(split, corpus.count(split))]
    assert {sample.key: sample.checksum for sample in samples} == EXPECTED["checksums"]
    assert corpus.fingerprint == EXPECTED["fingerprint"]


@pytest.mark.slow
def test_the_corpus_is_finished_as_it_began_with_repainted_objects():
    before = Corpus.open(Path("corpus"))
    appearances = [sample.record["appearance"] for sample in before.samples("val", 100)]
    Path("corpus/val-000000.tar").unlink()
    run_cli("render", "--config", RECIPE, "--out", "corpus")
    after = Corpus.open(Path("corpus")).samples("val", 100)
    assert [sample.record["appearance"] for sample in after] == appearances
    assert "object" in appearances[0][0]["materials"]


def test_the_unfinished_run_exports_the_same_encoder():
    run_cli("export", "run", "--out", "halfway")
    assert_features("halfway", EXPECTED["halfway_features"])


def test_the_run_resumes_to_the_same_losses_and_the_same_encoder():
    before = read_rows("run/metrics.jsonl")
    run_cli("pretrain", "--config", "run/config.yaml", "--data", "corpus", "--out", "run")
    rows = read_rows("run/metrics.jsonl")
    assert len(before) == 3
    assert rows[:3] == before  # They hold timings, so a run that started afresh would differ.
    for row, losses in zip(rows, EXPECTED["losses"], strict=True):
        assert {name: row[name] for name in losses} == pytest.approx(losses, rel=1e-3, abs=1e-5)
    run_cli("export", "run", "--checkpoint", "last", "--out", "resumed")
    assert_features("resumed", EXPECTED["features"], atol=2e-3)


def test_the_encoder_gives_the_same_features_and_hash():
    assert_features("encoder", EXPECTED["features"])
    run_cli("export", "encoder", "--out", "encoder")  # This refuses unless both hashes match.


def test_the_policy_gives_the_same_actions():
    policy = invar.load_policy("policy")
    actions = policy(dict(zip(policy.cameras, FRAMES, strict=True)), POSE)
    np.testing.assert_allclose(actions, EXPECTED["actions"], atol=1e-4)


@pytest.mark.slow
def test_the_demonstrations_train_to_the_same_losses():
    flags = "--data", "demos", "--encoder", "encoder", "--config", RECIPE
    run_cli("policy", "train", *flags, "--out", "retrained")
    losses, expected = (
        [row["loss"] for row in read_rows(f"{folder}/metrics.jsonl")]
        for folder in ("retrained", "policy")
    )
    # The frames are rendered again, and each OpenGL driver shades them a little differently.
    # Training amplifies that, so only the first epochs are compared.
    assert losses[:5] == pytest.approx(expected[:5], rel=1e-2)
    # With the same settings, the stored policy counts as finished.
    run_cli("policy", "train", *flags, "--out", "policy")
    assert read_rows("policy/metrics.jsonl") == read_rows(FIXTURES / "policy/metrics.jsonl")


@pytest.mark.slow
def test_the_policy_still_rolls_out():
    run_cli("policy", "rollout", "--policy", "policy", "--config", RECIPE, "--out", "rollout")
    assert json.loads(Path("rollout/result.json").read_text())["episodes"] == EXPECTED["rollout"]
