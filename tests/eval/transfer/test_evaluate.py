"""`invar eval transfer`, and the other commands that measure transfer."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from invar.data.real.twin import Twin
from invar.errors import InvarError
from invar.eval.models import ModelPair, load_model_pair
from invar.eval.transfer import scores, views
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import evaluate_transfer
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.eval.tools import run_script
from tests.eval.transfer.tools import shorten_head_training
from tests.helpers import TINY, cli_refuses, recorded, run_cli

SMALL = TransferConfig(renders=16, seeds=1)
METRICS = ("keypoint", "iou", "tool_error", "relative_error")


@pytest.fixture
def quick_head(monkeypatch):
    shorten_head_training(monkeypatch)


@pytest.mark.slow
def test_dinov2_finds_a_real_arm_and_fails_when_the_states_are_shuffled(dinov2):
    models = ModelPair(dinov2, dinov2)
    twins = [Twin.open(recorded("twins/franka-desk"))]
    twins = [replace(twins[0], frames={"right": twins[0].frames["right"]})]
    config = TransferConfig(renders=48, frames=16, seeds=1)
    true = evaluate_transfer(models, twins, config).result
    shuffled = evaluate_transfer(models, twins, replace(config, shuffle=True)).result
    assert not true["warnings"]
    assert true["relative_error_on_renders"] < true["relative_error"] < 0.85
    assert shuffled["relative_error"] > 1
    assert true["keypoint"] > 0.7
    assert shuffled["keypoint"] < 0.7 * true["keypoint"]  # this tool never strays far
    assert not shuffled["samples"]["franka-desk/right"]["outlines_fit"]


@pytest.mark.slow
def test_the_script_writes_every_metric_and_a_page_that_opens_with_pictures(
    encoder_path, twin_path, tmp_path, quick_head
):
    flags = "--encoder", encoder_path, "--twin", twin_path, "--renders", 16, "--seeds", 2
    outputs = "--out", tmp_path / "out", "--json", tmp_path / "result.json"
    output = run_script("transfer.py", *flags, *outputs, "--domain-randomization")
    result = json.loads((tmp_path / "result.json").read_text())
    for side in (result, result["backbone"], result["domain_randomization"]):
        for metrics in (side, side["cameras"]["<my> rig/side"]):
            for name in METRICS:
                # A keypoint that every episode misses has no interval.
                low, high = metrics["intervals"][name] or (0, 0)
                assert low <= metrics[name] <= high
        first, second = side["relative_error_by_seed"]
        assert first != second
        assert (first + second) / 2 == pytest.approx(side["relative_error"])
    assert result["domain_randomization"]["tool_error"] != result["backbone"]["tool_error"]
    assert f"{result['relative_error']:.2f}" in output
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("<img") < page.index("<table")
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert "&lt;my&gt; rig" in page
    assert "<my>" not in page


@pytest.mark.slow
def test_an_onnx_graph_is_scored_beside_its_encoder(twin_path, tmp_path, quick_head):
    height, width = Twin.open(twin_path).frame_size("side")
    size = f"48x{round(48 * width / height)}"
    graphs = tmp_path / "encoder/onnx"
    flags = "--onnx", size, "32x96", "--int8", twin_path
    run_cli("export", "random:test_vit", "--out", graphs.parent, *flags)
    command = "eval", "transfer", "--twin", twin_path, "--renders", 16, "--seeds", 1, "--encoder"
    run_cli(*command, graphs / f"{size}-int8.onnx", "--json", tmp_path / "result.json")
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["backbone"]["encoder"] == str(graphs.parent)
    assert 0 < abs(result["change"]["relative_error"]) < 0.03
    assert "other proportions" in cli_refuses(*command, graphs / "32x96.onnx")
    assert "not a graph in an encoder's folder" in cli_refuses(*command, tmp_path / "x.onnx")


@pytest.mark.slow
def test_a_second_evaluation_renders_and_fits_nothing(twin_path, quick_head, monkeypatch):
    arguments = load_model_pair("random:test_vit"), [Twin.open(twin_path)], SMALL
    first = evaluate_transfer(*arguments).result
    monkeypatch.setattr(scores, "predict", None)
    monkeypatch.setattr(views.RenderPoses, "__call__", None)
    monkeypatch.setattr(views, "console", None)  # which announces any rendering
    assert evaluate_transfer(*arguments).result == first


@pytest.mark.slow
def test_a_camera_that_has_moved_gets_a_warning_and_new_renders(twin_path, tmp_path, quick_head):
    moved = shutil.copytree(twin_path, tmp_path / "moved")
    scene = moved / "scene.xml"
    scene.write_text(scene.read_text().replace('pos=".55 -.55 .55"', 'pos=".62 -.5 .6"'))
    models = load_model_pair("random:test_vit")
    assert not evaluate_transfer(models, [Twin.open(twin_path)], SMALL).result["warnings"]
    result = evaluate_transfer(models, [Twin.open(moved)], SMALL).result
    assert re.match("There is no verdict on transfer.* outlines of moved/side", result["verdict"])
    (warning,) = result["warnings"]
    assert "outlines of moved/side do not fit" in warning


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: np.save(f / "qpos.npy", np.zeros((24, 4))), "are 4 wide"),
        (lambda f: np.save(f / "qpos.npy", np.zeros((24, 5))), "never moves"),
        (lambda f: (f / "frames/side").rename(f / "frames/sides"), "Did you mean 'side'"),
        (lambda f: (f / "frames/side").rename(f / "frames/wrist"), "rides on the robot"),
    ],
)
@pytest.mark.slow
def test_a_twin_that_cannot_be_scored_is_refused(twin_path, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(twin_path, tmp_path / "twin"))
    with pytest.raises(InvarError, match=message):
        views.load_twin_views([Twin.open(folder)], replace(SMALL, renders=2), 16)


@pytest.mark.slow
def test_the_gap_report_leads_with_transfer(twin_path, tmp_path, quick_head, monkeypatch):
    monkeypatch.setattr("invar.workflows.gap.TransferConfig", partial(replace, SMALL, seeds=2))
    flags = "--encoder", "random:test_vit", "--real", str(twin_path), "--out", str(tmp_path)
    run_cli("eval", "gap", *flags, "--frames", 10)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["verdict"]["summary"].startswith(result["transfer"]["verdict"])
    assert result["transfer"]["relative_error_on_renders"] > 0.9  # The head is hardly trained.
    assert result["verdict"]["appearance"]["status"] == "inconclusive"
    assert result["transfer"]["samples"]["<my> rig/side"]["frames"] == 10
    headings = re.findall("<h2>(.*)</h2>", (tmp_path / "report.html").read_text())
    assert headings[0] == "Transfer to real frames"


@pytest.mark.slow
def test_training_keeps_the_checkpoint_with_the_least_relative_error(
    tiny, corpus_path, twin_path, tmp_path, quick_head, monkeypatch
):
    monkeypatch.setattr("invar.pretrain.monitor.QUICK_TRANSFER", SMALL)
    validation = {"twins": [str(twin_path)], "select_by": "relative_error", "every": 2}
    pretrain(tiny({"validation": validation}), [corpus_path], tmp_path)
    rows = [row for row in read_metrics(tmp_path) if "val/relative_error" in row]
    assert len({row["val/relative_error"] for row in rows}) == 3
    best = min(rows, key=lambda row: row["val/relative_error"])
    assert Run.read(tmp_path).checkpoints.best() == best["step"]


@pytest.mark.slow
def test_a_study_scores_its_variants_on_twins(
    corpus_path, twin_path, tmp_path, quick_head, monkeypatch
):
    monkeypatch.setattr("invar.workflows.ablation.scoring.QUICK_TRANSFER", SMALL)
    recipe = tmp_path / "study.yaml"
    recipe.write_text(f"base: {TINY}\nablate: {{teraflops: 0.001, variants: {{plain: {{}}}}}}")
    flags = "--data", corpus_path, "--unseen", corpus_path, "--twins", twin_path
    run_cli("ablate", "--config", recipe, *flags, "--out", tmp_path / "study")
    result = json.loads((tmp_path / "study/result.json").read_text())
    (variant,) = result["variants"]
    change = variant["relative_error"] - result["backbone"]["relative_error"]
    assert variant["change"]["relative_error"] == pytest.approx(change)
    assert change != 0
    assert "Relative error" in (tmp_path / "study/table.md").read_text()
