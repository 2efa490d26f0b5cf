import json
from dataclasses import replace

import pytest
import torch
from einops import rearrange

from invar import Features, InvarError
from invar._utils.results import ResultFiles
from invar.eval.models import EvalModel
from invar.eval.patch_matching import PairFrames, patch_matching, score
from tests.eval.tools import run_script


class Toy:
    """An encoder whose score is known."""

    patch_size = 14

    def __init__(self, features):
        self.features = features

    def __call__(self, frames):
        pixels = rearrange(
            torch.as_tensor(frames).float(), "b (h y) (w x) c -> b h w (y x c)", y=14, x=14
        )
        return Features(pixels[:, 0, 0], self.features(pixels))


def by_position(pixels):
    count, rows, columns, _ = pixels.shape
    return torch.eye(rows * columns).view(rows, columns, -1).expand(count, -1, -1, -1)


def test_an_encoder_that_ignores_its_input_scores_near_zero(corpus):
    position = EvalModel("position", "a", Toy(by_position))
    constant = EvalModel("constant", "b", Toy(torch.ones_like))
    result = patch_matching(position, constant, corpus)
    assert (result["accuracy"], result["aligned"], result["other_state"]) == (0, 1, 1)
    assert result["backbone"]["accuracy"] < 0.02


def test_a_perfect_encoder_scores_one_on_the_foreground_that_both_windows_hold():
    noise = torch.randint(0, 256, (2, 224, 224, 3), generator=torch.Generator().manual_seed(0))
    foreground = torch.zeros(2, 224, 224, dtype=torch.bool)
    foreground[:, :70, :56] = True  # 5x4 patches, of which 3x2 are in both windows
    perfect = EvalModel("pixels", "a", Toy(lambda pixels: pixels - 128))
    matches = score(perfect, PairFrames(noise, noise, foreground, ["a", "b"]))
    hits, counted = matches["accuracy"]
    assert hits.all()
    assert counted.shape == (2, 12, 12)
    assert counted[:, :3, :2].all()
    assert counted.sum() == 12
    assert matches["other_state"][0].float().mean() < 0.03


@pytest.mark.slow
def test_real_weights_are_misled_by_appearance_but_beat_position(corpus, dinov2):
    result = patch_matching(dinov2, dinov2, corpus, "train", limit=7)
    frames = PairFrames.of(list(corpus.samples("train", 7)), 224)
    hits, counted = score(dinov2, replace(frames, randomized=frames.clean))["accuracy"]
    assert 0.1 < result["accuracy"] < hits[counted].float().mean() - 0.2
    assert result["aligned"] > result["other_state"]
    assert (result["pairs"], result["patches"]) == (7, counted.sum())
    assert result["errors_removed"] == 0


def test_the_script_writes_json_beside_the_backbone(tmp_path, corpus, encoder_path):
    arguments = "--encoder", encoder_path, "--data", corpus.folder, "--json", tmp_path / "a.json"
    output = run_script("patch_matching.py", *arguments)
    result = json.loads((tmp_path / "a.json").read_text())
    assert f"{result['accuracy']:.1%}" in output
    assert result["backbone"]["encoder"] == "random:test_vit"
    before = 1 - result["backbone"]["accuracy"]
    after = 1 - result["accuracy"]
    assert result["errors_removed"] == pytest.approx(1 - after / before)
    assert result["episodes"] == 8


def test_only_the_same_measurement_may_replace_a_result(tmp_path, corpus, trained):
    path = tmp_path / "a.json"
    for _ in range(2):
        patch_matching(*trained, corpus, outputs=ResultFiles(path))
    with pytest.raises(InvarError, match="already holds"):
        patch_matching(*trained, corpus, "val", outputs=ResultFiles(path))
    assert json.loads(path.read_text())["split"] == "test"
