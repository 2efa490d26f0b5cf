"""`invar adapt`, and the real pairs that it trains on."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from invar.data.real.twin import Twin
from invar.data.shards import Corpus
from invar.data.shards.inspect import verify
from invar.encoder import bundled
from invar.errors import InvarError
from invar.eval.models import load_model_pair
from invar.eval.transfer import evaluate, views
from invar.eval.transfer.config import TransferConfig
from invar.generate import RenderConfig, render_corpus
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.masks import IGNORED, part_ids
from invar.pretrain.run import Run
from invar.sim import mjcf
from invar.workflows import adapt as adapting
from invar.workflows.adapt import AdaptRequest, adapt
from tests.eval.sysid.pose import rig
from tests.eval.transfer.tools import shorten_head_training
from tests.helpers import TINY_ADAPT, cli_refuses, run_cli, tars

QUICK = partial(TransferConfig, renders=16, seeds=1)


@pytest.fixture(autouse=True)
def quick_scoring(monkeypatch):
    monkeypatch.setattr(adapting, "TransferConfig", QUICK)
    shorten_head_training(monkeypatch)


@pytest.mark.slow
def test_real_pairs_are_a_corpus_of_each_frame_beside_its_own_render(twin_path, tmp_path):
    config = RenderConfig(twin=str(twin_path), twin_episodes="1,3", height=120, pairs_per_shard=5)
    corpus = render_corpus(config, tmp_path)
    assert not verify(Corpus.open(tmp_path)).problems
    samples = list(corpus.samples("train", 100))
    assert [sample.record["step"] for sample in samples] == [*range(6, 12), *range(18, 24)]
    for sample in samples:
        frame = np.asarray(Image.open(twin_path / f"frames/side/{sample.record['step']:04d}.jpg"))
        assert sample.is_real
        assert np.abs(np.asarray(sample.randomized(), float) - frame).mean() < 3
        on_robot = np.abs(np.asarray(sample.clean(), float) - frame)[sample.pixels_of("robot")]
        assert np.median(on_robot) < 12

    whole = tars(tmp_path)
    (tmp_path / "train-000001.tar").write_bytes(b"cut short")
    render_corpus(config, tmp_path)
    assert tars(tmp_path) == whole
    with pytest.raises(InvarError, match="episodes was"):
        render_corpus(replace(config, twin_episodes=("0", "1")), tmp_path)
    assert "cannot be rendered again" in cli_refuses("inspect", tmp_path, "--redraw", 1)


@pytest.mark.slow
def test_real_pairs_teach_nothing_where_an_untracked_object_may_lie(twin_path, tmp_path):
    folder = shutil.copytree(twin_path, tmp_path / "twin")
    (folder / "scene.xml").write_text(rig.SCENE.format(extra=rig.CUBE))
    resting = np.tile([0.2, 0.2, 0.05, 1, 0, 0, 0], (24, 1))
    np.save(folder / "qpos.npy", np.hstack([np.load(folder / "qpos.npy"), resting]))
    config = RenderConfig(twin=str(folder), pairs=3, height=120)
    for sample in render_corpus(config, tmp_path / "corpus").samples("train", 3):
        assert sample.pixels_of("object").any()
        assert np.array_equal(part_ids(sample) == IGNORED, ~sample.pixels_of("robot"))


@pytest.mark.slow
def test_the_scene_that_a_twin_was_fitted_from_gives_way_to_the_fitted_one(twin_path, tmp_path):
    (rough := tmp_path / "rough.xml").write_text(rig.SCENE.format(extra="").replace(".55", ".6"))
    twin = Twin.open(twin_path)
    with pytest.raises(InvarError, match="is not the scene that the twin was made from"):
        adapting._render_config(AdaptRequest(mjcf=rough), twin, "adapt")
    named = AdaptRequest(mjcf=rough, render_overrides={"cameras": "side"})
    assert adapting._render_config(named, twin, "adapt").mjcf == str(rough)
    fitted = replace(twin, metadata={"inputs": {"scene": mjcf.load_scene(rough).hash}})
    config = adapting._render_config(AdaptRequest(mjcf=rough), fitted, "adapt")
    assert (config.mjcf, config.cameras) == (str(twin.scene), ("side",))


@pytest.mark.slow
def test_a_twin_gives_real_pairs_and_only_its_other_episodes_are_ever_scored(
    twin_path, tiny, corpus_path, tmp_path
):
    out = tmp_path / "out"
    request = AdaptRequest(twin=twin_path, recipe=str(TINY_ADAPT))
    result = adapt(request, out)
    assert json.loads((out / "report.json").read_text())["tool_error"] == result["tool_error"]
    assert result["tool_error"] != result["backbone"]["tool_error"]
    paired = Corpus.open(out / "real-pairs").samples("train", 100)
    assert {sample.episode for sample in paired} == {"real-0", "real-1"}
    assert result["samples"]["<my> rig/side"]["episodes"] == ["2", "3"]
    assert Run.read(out / "run").config.data.weights == (0.75, 0.25)

    weights = (out / "encoder/model.safetensors").stat().st_mtime_ns
    assert adapt(request, out) == result
    assert (out / "encoder/model.safetensors").stat().st_mtime_ns == weights
    with pytest.raises(InvarError, match="real_pairs was 200 and is now 0"):
        adapt(replace(request, real_pairs=0), out)

    # Nor are they scored in a copy of the twin, or for an encoder that goes on from this one.
    pretrain(tiny({"backbone": str(out / "encoder"), "steps": 1}), [corpus_path], tmp_path / "run")
    export(tmp_path / "run", tmp_path / "later")
    later = load_model_pair(str(tmp_path / "later"), "random:test_vit").encoder
    copy = Twin.open(shutil.copytree(twin_path, tmp_path / "copy"))
    copy.qpos[:] += 0.001  # as another fit of the lag would leave them
    (view,) = views.load_twin_views([copy], QUICK(), 16, later.real_episodes)
    assert view.rows == list(range(12, 24))


@pytest.mark.slow
def test_an_encoder_that_is_worse_than_its_start_says_so(twin_path, tmp_path, monkeypatch):
    measure = evaluate.measure

    def handicapped(model, *arguments):
        """One of the two models gets a far higher relative error."""
        measurement = measure(model, *arguments)
        for metrics in measurement.metrics:
            metrics["relative_error"] += 5 * ((model.name != "random:test_vit") == scores_worse)
            metrics["relative_error_on_renders"][:] = error_on_renders
        return measurement

    monkeypatch.setattr(evaluate, "measure", handicapped)
    request = AdaptRequest(twin=twin_path, real_pairs=0, recipe=str(TINY_ADAPT))
    notice = "This encoder is worse than its backbone"
    # The later calls resume, and only score again. In the last, the probe's control fails.
    for scores_worse, error_on_renders in [(False, 0.2), (True, 0.2), (True, 1.0)]:
        is_worse = scores_worse and error_on_renders < 1
        result = adapt(request, tmp_path)
        assert result["worse_than_start"] == is_worse
        assert any(notice in warning for warning in result["warnings"]) == is_worse
        assert (f"<h1>{notice}" in (tmp_path / "report.html").read_text()) == is_worse
        assert ("Use random:test_vit or invar-small-v3" in "".join(result["warnings"])) == is_worse
        assert result["samples"]["<my> rig/side"]["frames"] == 24


def test_a_scene_alone_gives_an_encoder_and_says_that_no_real_frame_was_scored(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(rig.SCENE.format(extra=""))
    out = tmp_path / "out"
    output = run_cli("adapt", "--mjcf", scene, "--config", TINY_ADAPT, "--out", out)
    result = json.loads((out / "report.json").read_text())
    assert "No real frame was scored" in output
    assert "No real frame was scored" in (out / "report.html").read_text()
    metric = "probe_iou" if "probe_iou" in result else "accuracy"
    assert result["worse_than_start"] == (result[metric] < result["backbone"][metric])
    assert load_model_pair(str(out / "encoder")).backbone.name == "random:test_vit"


@pytest.mark.slow
def test_the_default_start_is_the_recommended_encoder_and_the_card_names_it(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(rig.SCENE.format(extra=""))
    render = {"pairs": 10, "holdout_share": 0.2, "height": 56, "width": 70, "workers": 1}
    request = AdaptRequest(
        mjcf=scene,
        recipe="adapt",
        render_overrides=render | {"cameras": ["side"]},
        pretrain_overrides={"steps": 1, "batch_size": 2},
    )
    result = adapt(request, tmp_path / "out")
    assert result["backbone"]["encoder"] == bundled.RECOMMENDED
    card = (tmp_path / "out/encoder/README.md").read_text()
    assert f"It descends from `{bundled.RECOMMENDED}`" in card
    assert "base_model: facebook/dinov2-small" in card


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"real_episodes": ("0", "1", "2", "3")}, "none can be scored"),
        ({"real_episodes": ("7",)}, "has no episode '7'"),
        ({"tools": ("tipp",)}, "Did you mean 'tip'"),
        ({"photos": "nowhere"}, "not a folder"),
        ({"photos": "frames"}, "is in a twin"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(twin_path, tmp_path, changes, message):
    if "photos" in changes:
        changes = {"photos": twin_path / changes["photos"]}
    with pytest.raises(InvarError, match=message):
        adapt(AdaptRequest(twin=twin_path, recipe=str(TINY_ADAPT), **changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()
