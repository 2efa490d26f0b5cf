import json
import os
import shutil
import signal

import pytest
import torch
from invar.pretrain.stream import Batches
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from invar import InvarError
from invar.config import load
from invar.encoder.loading import load_backbone
from invar.pretrain import PretrainConfig, engine, export, pretrain, schedules
from invar.pretrain.log import read_metrics
from invar.pretrain.run import Run
from invar.pretrain.trainer import Trainer
from tests.helpers import ROOT, TINY, finish, start, wait_for

# Every term at once, with a moving teacher.
BOTH = {
    "teacher.momentum": "0.9",
    "loss.prototype": "{prototypes: 64, hidden: 32, bottleneck: 16}",
    "views.student": "[{size: 48, aligned: true}, {count: 2, size: 32}]",
}
BOTH_FLAGS = [f"--{name}={value}" for name, value in BOTH.items()]


def final_state(path):
    run = Run.read(path)
    return run.load(run.latest_step())


def two_ranks(*arguments):
    launch = "launch", "--config_file", ROOT / "launch/cpu.yaml", "--main_process_port", 29617
    script = ROOT / "train/pretrain.py", "--config", TINY
    return start(
        *launch, *script, *arguments, program="accelerate", env={"CUDA_VISIBLE_DEVICES": ""}
    )


def trainer_for(config):
    return Trainer(config, load_backbone(config.backbone).vit, engine.start(config))


def test_a_run_describes_itself(run_path, tiny):
    rows = read_metrics(run_path)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    weighted = sum(
        term.weight * rows[0][f"loss/{name}"] for name, term in tiny().loss.active().items()
    )
    assert rows[0]["loss"] == pytest.approx(weighted)
    assert load(PretrainConfig, "pretrain", str(run_path / "config.yaml")) == tiny()
    events = EventAccumulator(str(run_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in rows])


def test_training_lowers_the_loss_and_a_momentum_of_one_freezes_the_teacher(corpus, tiny):
    trainer = trainer_for(config := tiny({"steps": 20}))
    batch = Batches(corpus, config, 0, 1)[0]
    losses = [trainer.step(batch, step)["loss"] for step in range(20)]
    assert losses[-1] < 0.7 * losses[0]
    untouched = load_backbone(config.backbone).vit.state_dict()
    torch.testing.assert_close(trainer.teacher.vit.state_dict(), untouched, atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_teacher_is_the_moving_average_in_fp32(corpus, tiny, precision):
    trainer = trainer_for(config := tiny(BOTH | {"precision": precision}))
    kinds = set()
    for network in (trainer.student, trainer.teacher):
        network.vit.blocks[0].mlp.register_forward_hook(lambda _, __, out: kinds.add(out.dtype))
    before = {name: value.clone() for name, value in trainer.teacher.state_dict().items()}
    trainer.step(Batches(corpus, config, 0, 1)[3], 3)
    assert kinds == {{"fp32": torch.float32, "bf16": torch.bfloat16}[precision]}
    student = trainer.student.state_dict()
    expected = {name: 0.95 * before[name] + 0.05 * student[name] for name in before}  # half-way
    torch.testing.assert_close(trainer.teacher.state_dict(), expected, atol=1e-6, rtol=0)
    assert {value.dtype for value in trainer.teacher.parameters()} == {torch.float32}
    assert not torch.equal(
        before["heads.prototype.prototypes"], student["heads.prototype.prototypes"]
    )


def test_the_learning_rate_warms_up_decays_and_shrinks_with_depth(tiny):
    config = tiny({"steps": 100, "optim.layer_decay": 0.5, "optim.warmup_share": 0.1})
    shares = [schedules.lr_share(config, step) for step in (0, 9, 55, 99)]
    assert shares == pytest.approx([0.1, 1, 0.51, 0.02], abs=1e-3)
    trainer = trainer_for(config)
    peak = {
        p: group["peak_lr"] for group in trainer.optimizer.param_groups for p in group["params"]
    }
    assert [peak[block.attn.qkv.weight] for block in trainer.student.vit.blocks[-2:]] == [
        5e-4,
        1e-3,
    ]


def test_the_paper_recipe_takes_a_real_step_on_the_dinov3_architecture(tmp_path, corpus):
    small = {"backbone": "random:vit_small_plus_patch16_dinov3", "steps": 1, "batch_size": 2}
    pretrain(load(PretrainConfig, "pretrain", "paper", small), corpus.folder, tmp_path / "run")
    state = final_state(tmp_path / "run")
    assert state["terms"]["prototype.centre"].shape == (65_536,)
    assert 9 < read_metrics(tmp_path / "run")[0]["loss"] < 12  # about ln K
    export(tmp_path / "run", tmp_path / "encoder")
    exported = load_backbone(tmp_path / "encoder").vit.blocks[5].attn.proj.weight
    assert torch.equal(exported, state["teacher"]["vit.blocks.5.attn.proj.weight"])
    assert not torch.equal(exported, state["student"]["vit.blocks.5.attn.proj.weight"])


def test_a_frozen_teachers_run_exports_its_student(run_path, encoder_path):
    exported = load_backbone(encoder_path)
    assert torch.equal(exported.vit.norm.bias, final_state(run_path)["student"]["vit.norm.bias"])
    assert exported.vit.norm.bias.abs().sum() > 0
    assert exported.training["steps"] == 6


def test_two_real_ranks_match_one_process(tmp_path, corpus, tiny):
    finish(two_ranks("--data", corpus.folder, "--out", tmp_path / "two", *BOTH_FLAGS))
    pretrain(tiny(BOTH | {"precision": "fp32"}), corpus.folder, tmp_path / "one")
    one, two = (read_metrics(tmp_path / name) for name in ("one", "two"))
    assert (one[0]["ranks"], two[0]["ranks"]) == (1, 2)
    for name in ("loss", "grad_norm"):
        assert [row[name] for row in two] == pytest.approx([row[name] for row in one], rel=2e-3)
    one, two = (final_state(tmp_path / name) for name in ("one", "two"))
    torch.testing.assert_close(two["terms"], one["terms"], atol=1e-4, rtol=0)
    torch.testing.assert_close(two["teacher"], one["teacher"], atol=2e-4, rtol=0)


def test_a_damaged_sample_on_one_rank_stops_both_with_their_work_saved(tmp_path, corpus, tiny):
    copy = shutil.copytree(corpus.folder, tmp_path / "copy")
    key = Batches(corpus, tiny(), rank=1, ranks=2)[3].keys[0]
    tar, jpeg = copy / f"{key.rpartition('-')[0]}.tar", corpus.find(key).files["clean.jpg"]
    tar.write_bytes(tar.read_bytes().replace(jpeg, bytes(len(jpeg))))
    output = finish(two_ranks("--data", copy, "--out", tmp_path / "run"), 1)
    assert output.count(f"invar: {key}.clean.jpg is damaged") == 1
    assert "Connection closed" not in output
    assert Run.read(tmp_path / "run").latest_step() == 3


def test_ctrl_c_and_a_kill_both_resume_to_the_unbroken_weights(tmp_path, corpus):
    def begin(name, *more):
        arguments = "--data", corpus.folder, "--out", tmp_path / name, "--steps", 90, *BOTH_FLAGS
        return start(
            "pretrain", "--config", TINY, *arguments, *more, env={"CUDA_VISIBLE_DEVICES": ""}
        )

    broken = tmp_path / "broken"
    process = begin("broken", "--workers", 1)
    wait_for(lambda: len(read_metrics(broken)) > 3, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    saved = Run.read(broken).latest_step()
    assert saved == len(read_metrics(broken))

    process = begin("broken", "--checkpoint-every", 7)
    wait_for(lambda: len(read_metrics(broken)) > saved + 17, process)
    process.kill()
    assert f"Resuming at step {saved}" in finish(process, -signal.SIGKILL)

    finish(begin("broken"))
    finish(begin("unbroken"))
    torch.testing.assert_close(
        final_state(broken), final_state(tmp_path / "unbroken"), atol=0, rtol=0
    )
    losses = [
        [row["loss"] for row in read_metrics(path)] for path in (broken, tmp_path / "unbroken")
    ]
    assert losses[0] == losses[1]
    assert len(list((broken / "checkpoints").iterdir())) == 2


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, corpus, tiny, run_path):
    pretrain(tiny({"checkpoint_every": 4}), corpus.folder, tmp_path)
    (tmp_path / "checkpoints/step-00000006/student.safetensors").write_bytes(b"cut short")
    assert Run.read(tmp_path).latest_step() == 4
    pretrain(tiny(), corpus.folder, tmp_path)
    torch.testing.assert_close(final_state(tmp_path), final_state(run_path), atol=0, rtol=0)


def test_resuming_takes_a_moved_corpus_but_no_other_settings(tmp_path, corpus, run_path, tiny):
    moved = shutil.copytree(corpus.folder, tmp_path / "moved")
    before = (run_path / "metrics.jsonl").read_text()
    pretrain(tiny(), moved, run_path)
    with pytest.raises(InvarError, match=r"optim\.lr was 0\.001 and is now 0\.01"):
        pretrain(tiny({"optim.lr": 0.01}), moved, run_path)
    with pytest.raises(InvarError, match="backbone's weights"):
        pretrain(tiny({"backbone": "random:test_vit2"}), moved, run_path)
    manifest = json.loads((moved / "manifest.json").read_text())
    manifest["shards"][0]["sha256"] = "another"
    (moved / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InvarError, match="corpus's fingerprint"):
        pretrain(tiny(), moved, run_path)
    assert (run_path / "metrics.jsonl").read_text() == before


def test_nan_stops_the_run_before_it_reaches_a_checkpoint(tmp_path, corpus, tiny):
    with pytest.raises(InvarError, match="NaN"):
        pretrain(tiny({"loss.relation.student_temperature": 1e-45}), corpus.folder, tmp_path)
    assert Run.read(tmp_path).latest_step() == 0


def test_crops_that_miss_the_patch_grid_are_refused_before_anything_is_written(
    tmp_path, corpus, tiny
):
    with pytest.raises(InvarError, match="Set its size to 96"):
        pretrain(tiny({"views.teacher.size": 98}), corpus.folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.cuda
def test_compiled_bf16_on_cuda_follows_fp32(tmp_path, corpus, tiny):
    pretrain(tiny(BOTH), corpus.folder, tmp_path / "fast")
    pretrain(
        tiny(BOTH | {"precision": "fp32", "compile": False}), corpus.folder, tmp_path / "plain"
    )
    fast, plain = ([row["loss"] for row in read_metrics(tmp_path / n)] for n in ("fast", "plain"))
    assert fast == pytest.approx(plain, rel=0.05)
