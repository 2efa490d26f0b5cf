"""A run that starts from an earlier run's adapters."""

import json
import shutil

import pytest
import torch
from PIL import Image

from benchmarks.bundle import bundle
from invar import InvarError
from invar.encoder import bundled
from invar.encoder.loading import load_backbone
from invar.encoder.lora import merge_lora_state
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.run import Run
from invar.workflows.quickstart import check_ready
from tests.pretrain.tools import final_state

FIRST = {"adapters": "{rank: 2, blocks: 2}", "optim.lr": 0.02, "validation.pairs": 0, "steps": 3}
STILL = {"adapters": "{rank: 4}", "optim.lr": 1e-12, "validation.pairs": 0, "steps": 2}


@pytest.fixture(scope="module")
def first(shared, corpus_path, tiny):
    def train(folder):
        (folder / "photos").mkdir(parents=True)
        Image.new("RGB", (96, 96), "red").save(folder / "photos/red.png")
        config = tiny(FIRST | {"anchor.frames": str(folder / "photos")})
        pretrain(config, [corpus_path], folder / "run")

    return shared("warm start", train) / "run"


@pytest.mark.parametrize("form", ["{run}", "{run}@3", "mine"])
def test_the_student_goes_on_and_the_teacher_stays_the_backbone(
    first, tiny, corpus_path, tmp_path, monkeypatch, form
):
    monkeypatch.setattr(bundled, "FOLDER", tmp_path / "weights")
    (tmp_path / "card.md").touch()
    bundle(first, "mine", tmp_path / "card.md", "abc")
    run = tmp_path / "run"
    init = form.format(run=first)
    pretrain(tiny(STILL | {"adapters.init": init}), [corpus_path], run)

    state = final_state(run)
    earlier = merge_lora_state(final_state(first)["student"])
    backbone = load_backbone("random:test_vit").vit.state_dict()
    torch.testing.assert_close(merge_lora_state(state["student"]), earlier, atol=1e-4, rtol=0)
    torch.testing.assert_close(merge_lora_state(state["teacher"]), backbone)
    assert max((earlier[name] - backbone[name]).abs().max() for name in backbone) > 1e-3

    export(first, tmp_path / "before")
    export(run, tmp_path / "after")
    before, after = (load_backbone(tmp_path / name) for name in ("before", "after"))
    assert after.trained_on == before.trained_on  # with the photograph, which it never saw itself
    assert [stage["steps"] for stage in after.training["earlier_stages"]] == [3]
    assert "5 steps in 2 runs" in after.card
    assert after.training["earlier_stages"][0]["config"]["backbone"] == "random:test_vit"
    stored = (tmp_path / "weights/mine/config.json").read_text() + json.dumps(after.training)
    assert str(first.parent) not in stored


def test_a_run_resumes_from_moved_adapters_and_from_no_others(first, tiny, corpus_path, tmp_path):
    def train(init, name):
        changes = {"adapters.init": str(init), "optim.lr": 0.02, "checkpoint_every": 1}
        pretrain(tiny(STILL | changes), [corpus_path], tmp_path / name)

    train(first, "run")
    whole = final_state(tmp_path / "run")
    shutil.rmtree(Run.read(tmp_path / "run").checkpoints.path(2))
    train(shutil.copytree(first, tmp_path / "moved"), "run")
    torch.testing.assert_close(final_state(tmp_path / "run"), whole)
    with pytest.raises(InvarError, match="hash of the first adapters"):
        train(shutil.copytree(tmp_path / "run", tmp_path / "other"), "run")


def test_adapters_that_do_not_fit_are_refused(first, run_path, tiny, corpus_path, tmp_path):
    export(first, tmp_path / "encoder")
    unfinished = shutil.copytree(first, tmp_path / "unfinished")
    shutil.rmtree(Run.read(unfinished).checkpoints.path(3))
    for init, changes, message in [
        (first, {"adapters.rank": 1}, "rank 2 in 2 blocks"),
        (first, {"adapters.blocks": 1}, "rank 2 in 2 blocks"),
        (first, {"backbone": str(tmp_path / "encoder")}, "trained on random:test_vit"),
        ("invar-small-v2", {}, "trained on invar-small-v1"),
        (tmp_path / "encoder", {}, "give its run"),
        (run_path, {}, "has no adapters"),
        (unfinished, {}, "is unfinished"),
        (f"{first}@2", {}, "no intact checkpoint '2'"),
    ]:
        config = tiny(STILL | changes | {"adapters.init": str(init)})
        with pytest.raises(InvarError, match=message):
            pretrain(config, [corpus_path], tmp_path / "run")
        assert not (tmp_path / "run").exists()
        with pytest.raises(InvarError, match=message):
            check_ready(config, tmp_path / "quickstart")
