import json
import math
import shutil

import pytest
import torch

from invar import InvarError
from invar.encoder.vit import Features
from invar.eval.models import load_model_pair
from invar.eval.patch_matching import patch_matching
from invar.pretrain.diagnostics import feature_health, separation_kept
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.batches import BatchDataset
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import TINY, cli_refuses, run_cli
from tests.pretrain.tools import EVERYTHING, final_state, write_tar

PROTOTYPES_ALONE = EVERYTHING | {
    **dict.fromkeys(("loss.patch", "loss.cls", "loss.relation", "loss.contrast"), "null"),
    "steps": 40,
    "checkpoint_every": 10,
}


def test_every_line_tells_the_health_and_the_speed(reference):
    rows = read_metrics(reference)
    for row in rows:
        assert 0 < row["teacher_entropy"] < math.log(64)
        assert math.exp(row["teacher_entropy"]) < row["prototypes_used"] <= 64
        assert 1 < row["feature_rank"] <= 64
        assert 0 < row["data_wait"] < 1
        assert row["flop_utilisation"] > 0 < row["pairs_per_s"]
    assert 0 < rows[0]["drift"] < rows[-1]["drift"]


def test_health_is_measured_against_the_backbone():
    torch.manual_seed(0)
    backbone = Features(torch.randn(8, 32), torch.randn(8, 8, 8, 32))
    same = feature_health(backbone, backbone)
    assert (same["drift"], same["feature_rank_kept"]) == pytest.approx((0, 1), abs=1e-5)
    flat = feature_health(
        Features(-backbone.cls, backbone.patches * (torch.arange(32) < 4)), backbone
    )
    assert (flat["feature_rank"], flat["drift_cls"]) == pytest.approx((4, 2), abs=0.02)
    shrunk = feature_health(Features(backbone.cls, 1 + backbone.patches / 100), backbone)
    assert shrunk["feature_rank_kept"] > 0.99
    assert shrunk["feature_spread_kept"] == pytest.approx(0.01, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "diagnosis"),
    [
        ({"loss.prototype.teacher_temperature": "[50, 50]"}, "targets are uniform"),
        (
            {"loss.prototype.centre_momentum": 1, "teacher.momentum": 0, "optim.head_lr": 0.3},
            "the same prototype",
        ),
        (
            {"optim.lr": 1, "teacher.momentum": 0, "loss.cls": "{weight: 99}"},
            "of the backbone's rank",
        ),
    ],
)
def test_a_collapse_stops_the_run_with_its_diagnosis(tmp_path, corpus, tiny, changes, diagnosis):
    config = PROTOTYPES_ALONE | {"optim.lr": 1e-6} | changes
    with pytest.raises(InvarError, match=f"collapsed by step .*{diagnosis}"):
        pretrain(tiny(config), [corpus.folder], tmp_path)
    assert 0 < Run.read(tmp_path).checkpoints.latest() < read_metrics(tmp_path)[-1]["step"]
    pretrain(tiny(config | {"stop_on_collapse": "false"}), [corpus.folder], tmp_path)
    assert Run.read(tmp_path).checkpoints.latest() == 40


def test_separation_survives_erased_scenery_and_not_an_erased_foreground():
    foreground = torch.zeros(2, 8, 8)
    foreground[:, 0, 0] = 1

    def features(*direction):
        patches = torch.where(foreground[..., None] > 0, torch.tensor(direction), torch.eye(2)[0])
        return Features(patches[:, 0, 0], patches)

    backbone = features(0.0, 1.0)
    assert separation_kept(features(-3.0, 0.0), backbone, foreground) == pytest.approx(2**0.5)
    assert separation_kept(features(3.0, 0.0), backbone, foreground) == pytest.approx(0, abs=1e-5)


@pytest.mark.slow
def test_a_run_wrecked_under_the_foreground_loss_stops_and_is_not_exported(tmp_path, corpus, tiny):
    others = dict.fromkeys(("loss.patch", "loss.relation", "loss.contrast"), "null")
    changes = {"loss.foreground": "{}", "steps": 30, "checkpoint_every": 10, "batch_size": 2}
    changes |= {"views.student": "[{size: 48, aligned: true}]", "log_every": 5, "optim.lr": 1}
    run = tmp_path / "run"
    with pytest.raises(InvarError, match=r"collapsed by step .*same features as the scenery"):
        pretrain(tiny(others | changes), [corpus.folder], run)
    assert "add --checkpoint" in cli_refuses("export", run, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "Warning" in run_cli("export", run, "--out", tmp_path / "out", "--checkpoint", 10)


@pytest.mark.parametrize(("baseline", "is_worse"), [(0, False), (1, True)])
def test_an_encoder_that_ends_below_its_start_says_so(
    tmp_path, run_path, capsys, baseline, is_worse
):
    run = shutil.copytree(run_path, tmp_path / "run")
    rows = read_metrics(run)
    rows[-1]["val_backbone/patch_matching"] = baseline
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    export(run, tmp_path / "out")
    assert ("worse than the backbone" in capsys.readouterr().err) == is_worse
    card = (tmp_path / "out/README.md").read_text()
    assert ("worse than its backbone" in card) == is_worse
    assert f"patch_matching was {rows[-1]['val/patch_matching']:.3f}" in card


def test_no_other_checkpoint_stands_in_for_a_damaged_best_one(tmp_path, corpus, tiny, reference):
    run = shutil.copytree(reference, tmp_path / "run")
    best = run / "checkpoints/step-00000003"
    metadata = json.loads((best / "checkpoint.json").read_text())
    (best / "checkpoint.json").write_text(json.dumps(metadata | {"score": 1}))
    weights = best / "teacher.safetensors"
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    for command in (
        lambda: pretrain(tiny(EVERYTHING), [corpus.folder], run),
        lambda: export(run, tmp_path / "out"),
        lambda: Run.read(run).checkpoints.load(3),
    ):
        with pytest.raises(InvarError, match=r"step-00000003.* is damaged"):
            command()


def test_a_nan_is_traced_to_its_step_and_never_saved(tmp_path, corpus, tiny, monkeypatch):
    def poisoned(self, step, read=BatchDataset.__getitem__):
        batch = read(self, step)
        return batch._replace(student=batch.student * (math.nan if step == 3 else 1.0))

    monkeypatch.setattr(BatchDataset, "__getitem__", poisoned)
    config = tiny({"log_every": 100, "checkpoint_every": 3})
    with pytest.raises(
        InvarError, match=r"loss \(patch, cls, relation, contrast\) .* NaN .* step 4"
    ):
        pretrain(config, [corpus.folder], tmp_path)
    assert Run.read(tmp_path).checkpoints.steps() == [3]
    assert all(weight.isfinite().all() for weight in final_state(tmp_path)["student"].values())


def test_validation_is_the_patch_matching_probe_on_val(run_path, encoder_path, corpus):
    last = read_metrics(run_path)[-1]
    result = patch_matching(*load_model_pair(str(encoder_path), device="cpu"), corpus, "val")
    assert last["val/patch_matching"] == pytest.approx(result["accuracy"], abs=0.01)
    assert last["val_backbone/patch_matching"] == pytest.approx(
        result["backbone"]["accuracy"], abs=0.01
    )
    assert abs(result["accuracy"] - result["backbone"]["accuracy"]) > 0.01


@pytest.mark.slow
def test_each_robot_has_a_probe_which_picks_the_best_and_trains_nothing(tmp_path, corpus, tiny):
    jpegs = [sample.files["clean.jpg"] for sample in corpus.samples("train", 3)]
    for split, count in (("train", 48), ("val", 24)):
        files = []
        for index in range(count):
            # One robot's action can be read off its frame, and the other's cannot.
            robot = ("seen", "blind")[index % 2]
            frame = index // 2 % 3
            action = [frame, frame == 1] if robot == "seen" else [index // 6 % 2] * 5
            record = json.dumps({"robot": robot, "action": action, "episode": index // 12})
            jpeg = jpegs[frame] + split.encode()  # The same file may not be in two splits.
            files += [(f"{index}.{view}.jpg", jpeg) for view in ("clean", "rand0")]
            files.append((f"{index}.json", record.encode()))
        write_tar(tmp_path / "data" / f"{split}.tar", files)
    probed = {"validation": "{pairs: 24, probe_pairs: 48, every: 3, select_by: action_probe}"}
    for name, changes in (("probed", probed), ("plain", {"validation.pairs": 0})):
        pretrain(tiny(changes), [tmp_path / "data"], tmp_path / name)
    last = read_metrics(tmp_path / "probed")[-1]
    assert last["val/action_probe/seen"] > 0.99
    assert last["val/action_probe/blind"] == pytest.approx(0, abs=0.01)
    assert (
        Run.read(tmp_path / "probed").checkpoints.metadata(6)["score"] == last["val/action_probe"]
    )
    torch.testing.assert_close(
        *(final_state(tmp_path / n) for n in ("probed", "plain")), atol=0, rtol=0
    )


@pytest.mark.slow
def test_another_tracker_gets_the_same_metrics(tmp_path, corpus, tiny, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    arguments = "--data", corpus.folder, "--out", tmp_path, "--trackers", "wandb"
    monkeypatch.setattr("sys.argv", ["invar", "--data", "http://127.0.0.1:1/a?sig=hidden-words"])
    try:
        run_cli("pretrain", "--config", TINY, *arguments)
    finally:
        wandb.teardown()
    (record,) = tmp_path.glob("wandb/offline-*/*.wandb")
    assert repr(read_metrics(tmp_path)[2]["feature_rank"]).encode() in record.read_bytes()
    assert not [x for x in tmp_path.rglob("*") if x.is_file() and b"hidden-words" in x.read_bytes()]
    for name, message in (("wandbb", "Did you mean 'wandb'"), ("aim", "pip install aim")):
        with pytest.raises(InvarError, match=message):
            pretrain(tiny({"trackers": name}), [corpus.folder], tmp_path)
