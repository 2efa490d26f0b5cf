import colorsys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from benchmarks import layouts
from invar import Features, InvarError
from invar.data.real.recording import open_recording
from invar.eval.retention import FORMAT, painting
from invar.eval.retention.color import DrawnColorProbe, DyedColorProbe, PastedColorProbe
from invar.eval.retention.probe import RetentionConfig
from invar.report import summaries
from tests.helpers import cli_refuses, run_cli

CONFIG = RetentionConfig(size=64)
PATCH = 4
CHANCE = 1 / painting.HUES


def pixel_model(describe):
    """A model whose features are a function of each patch's mean (r, g, b)."""

    def features(frames):
        pixels = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255
        patches = describe(functional.avg_pool2d(pixels, PATCH).permute(0, 2, 3, 1))
        return Features(patches.mean(dim=(1, 2)), patches)

    return SimpleNamespace(encoder=SimpleNamespace(patch_size=PATCH), features=features)


def hue_direction(rgb):
    return functional.normalize(rgb - rgb.mean(dim=-1, keepdim=True), dim=-1)


def scores(probe, describe):
    metrics = probe.measure(pixel_model(describe), lambda: None)
    assert set(metrics) == set(probe.LABELS)
    return metrics[f"{probe.name}_accuracy"][0], metrics[f"{probe.name}_control"][0]


@pytest.fixture
def annotated(tmp_path):
    """Noise, in which four squares are marked as objects."""
    rng = np.random.default_rng(0)
    labels = np.zeros((64, 64), int)
    for index, (y, x) in enumerate([(4, 4), (4, 36), (36, 4), (36, 36)]):
        labels[y : y + 20, x : x + 20] = index + 1
    pairs = [(rng.integers(60, 200, (64, 64, 3), np.uint8), labels) for _ in range(3)]
    layouts.write_sequence(tmp_path / "davis", "only", pairs)
    return tmp_path / "davis"


def test_each_probe_reads_hue_from_features_that_hold_it_and_from_no_others(annotated):
    picture = open_recording(annotated / "JPEGImages/480p/only/00000.jpg")
    (camera,) = picture.cameras
    for probe in (
        DrawnColorProbe(CONFIG),
        PastedColorProbe(picture, camera, CONFIG),
        DyedColorProbe(annotated, CONFIG),
    ):
        accuracy, control = scores(probe, hue_direction)
        assert accuracy > 0.9
        assert control == pytest.approx(CHANCE, abs=0.07)
        # The strongest channel is HSV's value, which is sampled apart from the hue.
        blind, _ = scores(probe, lambda rgb: rgb.amax(dim=-1, keepdim=True))
        assert blind == pytest.approx(CHANCE, abs=0.07)


def test_features_that_only_identify_an_object_score_chance():
    """A probe that was scored on objects that it had been fitted on would remember them."""
    generator = torch.Generator().manual_seed(0)

    def identity(rgb):
        cells = torch.randn(1, 96, painting.GRID, painting.GRID, generator=generator)
        return functional.interpolate(cells, rgb.shape[1:3]).permute(0, 2, 3, 1)

    accuracy, _ = scores(DrawnColorProbe(CONFIG, 16), identity)
    assert accuracy < 2 * CHANCE


def test_a_solid_shows_its_hue_where_its_mask_is():
    rng = np.random.default_rng(0)
    for _ in range(4):
        frame, masks, hues = painting.add_solids(painting.draw_table((96, 160), rng), rng)
        for mask, hue in zip(masks, hues, strict=True):
            shown = colorsys.rgb_to_hsv(*np.median(frame[mask], axis=0))[0]
            assert round(shown * painting.HUES) % painting.HUES == hue


def test_masks_without_objects_are_explained(annotated):
    for path in (annotated / "Annotations/480p/only").iterdir():
        Image.new("L", (64, 64)).save(path)
    with pytest.raises(InvarError, match="too few objects"):
        scores(DyedColorProbe(annotated, CONFIG, 8), hue_direction)


def test_the_command_needs_no_data(tmp_path):
    command = "eval", "retention", "--encoder", "random:test_vit", "--size", 64, "--limit", 8
    output = run_cli(*command, "--json", tmp_path / "result.json")
    result = FORMAT.read(tmp_path / "result.json")
    assert result["color_accuracy"] == result["backbone"]["color_accuracy"] > CHANCE
    assert result["change"]["color_accuracy"] == 0
    assert result["intervals"]["color_control"]
    assert "Color, drawn, control" in output
    assert "No dataset was given" in cli_refuses(*command, "--skip-color")


def test_a_result_from_before_the_color_probes_is_still_presented():
    scores = {"encoder": "e", "correspondence": 0.5, "intervals": {"correspondence": None}}
    stored = scores | {
        "backbone": scores,
        "change": scores | {"correspondence": 0},
        "samples": {"correspondence": {"frames": 9, "episodes": 1}},
        "labels": {"correspondence": ["Correspondence", "PERCENT", ""]},
    }
    (table,) = summaries.retention(stored)
    assert [row.cells for row in table.rows] == [["50.0%", "50.0%", "+0.0"]]
