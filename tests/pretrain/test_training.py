import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from invar import InvarError
from invar._utils.processes import signal_handler
from invar.config import load
from invar.encoder import acceleration
from invar.encoder.loading import load_backbone
from invar.pretrain import schedules
from invar.pretrain.config import PretrainConfig
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.throughput import flops_per_pair
from tests.pretrain.processes import process_state
from tests.pretrain.tools import EVERYTHING, batches_of, final_state, method_for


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


def test_the_process_is_left_as_it_was(tmp_path, corpus, tiny, monkeypatch):
    """processes.py checks the same after each run under DDP and ZeRO."""
    events = []

    @contextmanager
    def reuse_freed_memory():
        events.append("malloc changed")
        yield
        events.append("malloc restored")

    def compile_block(*_, **__):
        events.append(torch._dynamo.config.recompile_limit)

    monkeypatch.setattr("invar.pretrain.distributed.engine.reuse_freed_memory", reuse_freed_memory)
    monkeypatch.setattr(torch.nn.Module, "compile", compile_block)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "2")
    config = tiny({"steps": 1, "workers": 1, "compile": True, "validation.pairs": 0})
    with signal_handler(signal.SIGCHLD, lambda *_: None):
        before = process_state()
        pretrain(config, [corpus.folder], tmp_path)
        assert process_state() == before
    assert list(dict.fromkeys(events)) == ["malloc changed", 64, "malloc restored"]


@pytest.mark.slow
def test_the_config_is_imported_without_the_training_stack():
    code = "import sys, invar.pretrain.config; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"accelerate", "timm", "tensorboard"} & set(modules)


def test_training_lowers_the_loss_and_a_momentum_of_one_freezes_the_teacher(corpus, tiny):
    config = tiny({"steps": 20})
    method = method_for(config)
    batch = batches_of(config, corpus.folder)[0]
    losses = [method.step(batch, step)["loss"] for step in range(20)]
    assert losses[-1] < 0.7 * losses[0]
    untouched = load_backbone(config.backbone).vit.state_dict()
    torch.testing.assert_close(method.teacher.vit.state_dict(), untouched, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("precision", "instructions", "dtype"),
    [
        ("fp32", "avx512_bf16", torch.float32),
        ("bf16", "avx2", torch.bfloat16),
        ("auto", "avx2", torch.float32),
        ("auto", "avx512_bf16", torch.bfloat16),
    ],
)
def test_the_teacher_is_the_ema_in_fp32(corpus, tiny, monkeypatch, precision, instructions, dtype):
    monkeypatch.setattr("invar.encoder.acceleration._cpu_flags", lambda: {instructions})
    config = tiny(EVERYTHING | {"precision": precision})
    method = method_for(config)
    kinds = set()
    for network in (method.student, method.teacher):
        network.vit.blocks[0].mlp.register_forward_hook(lambda _, __, out: kinds.add(out.dtype))
    before = {name: value.clone() for name, value in method.teacher.state_dict().items()}
    method.step(batches_of(config, corpus.folder)[3], 3)
    assert kinds == {dtype}
    student = method.student.state_dict()
    expected = {name: 0.95 * before[name] + 0.05 * student[name] for name in before}  # half-way
    torch.testing.assert_close(method.teacher.state_dict(), expected, atol=1e-6, rtol=0)
    assert {value.dtype for value in method.teacher.parameters()} == {torch.float32}
    assert not torch.equal(
        before["heads.prototype.prototypes"], student["heads.prototype.prototypes"]
    )


def test_the_learning_rate_warms_up_decays_and_shrinks_with_depth(tiny):
    config = tiny({"steps": 100, "optim.layer_decay": 0.5, "optim.warmup_share": 0.1})
    shares = [schedules.lr_factor(config, step) for step in (0, 9, 55, 99)]
    assert shares == pytest.approx([0.1, 1, 0.51, 0.02], abs=1e-3)
    method = method_for(config)
    peak = {
        p: group["peak_lr"]
        for group in method.engine.optimizer.param_groups
        for p in group["params"]
    }
    assert [peak[block.attn.qkv.weight] for block in method.student.vit.blocks[-2:]] == [
        5e-4,
        1e-3,
    ]


def test_a_frozen_teachers_run_exports_its_student(run_path, encoder_path):
    exported = load_backbone(encoder_path)
    assert torch.equal(exported.vit.norm.bias, final_state(run_path)["student"]["vit.norm.bias"])
    assert exported.vit.norm.bias.abs().sum() > 0
    assert exported.training["steps"] == 6


@pytest.mark.parametrize(
    "changes", [{"views.teacher.size": 98}, {"views.teacher.size": 48, "views.sizes": "[48, 98]"}]
)
def test_crops_that_miss_the_patch_grid_are_refused_before_anything_is_written(
    tmp_path, corpus, tiny, changes
):
    with pytest.raises(InvarError, match="Set its size to 96"):
        pretrain(tiny(changes), [corpus.folder], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_steps_take_the_crop_sizes_in_turn_and_cost_their_mean(corpus, tiny):
    config = tiny({"views.teacher.size": 48, "views.sizes": "[48, 64]"})
    method = method_for(config)
    sides = []
    for network in (method.teacher, method.student):
        network.vit.patch_embed.register_forward_pre_hook(lambda _, x: sides.append(x[0].shape[-1]))
    batch = batches_of(config, corpus.folder)[0]
    for step in range(4):
        method.step(batch, step)
    assert sides == [48] * 3 + [64] * 6 + [48] * 3  # Each size meets both even and odd steps.

    vit = load_backbone(config.backbone).vit
    fixed = [
        tiny({"views.teacher.size": side, "views.student": f"[{crops}, {crops}]"})
        for side, crops in [(48, "{size: 48, aligned: true}"), (64, "{size: 64, aligned: true}")]
    ]
    assert 2 * flops_per_pair(config, vit) == sum(flops_per_pair(each, vit) for each in fixed)


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_quick_linear_layer_is_torchs(has_bias):
    tokens = torch.randn(3, 9, 20)[:, 2:].requires_grad_()
    inputs = [tokens, *(torch.randn(shape, requires_grad=True) for shape in [(5, 20), (5,)])]
    inputs = inputs[: 2 + has_bias]
    upstream = torch.randn(3, 7, 5)
    with acceleration.OneDnnLinearLayers():
        ours = functional.linear(*inputs)
    theirs = functional.linear(*inputs)
    assert type(ours.grad_fn) is not type(theirs.grad_fn)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, theirs)))


@pytest.mark.parametrize(
    "changes", [{}, {"adapters.rank": 4}, {"adapters.blocks": 1}, {"loss.patch": "null"}]
)
def test_the_count_of_flops_is_torchs(corpus, tiny, monkeypatch, changes):
    # torch counts neither oneDNN's products nor the CPU's fused attention.
    monkeypatch.setattr(acceleration, "_onednn_is_quicker", lambda: False)
    changes = {"loss.relation": "null", "loss.contrast": "null", "compile": False} | changes
    config = tiny(EVERYTHING | changes)
    method = method_for(config)
    for block in (*method.student.vit.blocks, *method.teacher.vit.blocks):
        block.attn.fused_attn = False
    with FlopCounterMode(display=False) as counter:
        method.step(batches_of(config, corpus.folder)[0], 0)
    counted = flops_per_pair(config, load_backbone(config.backbone).vit) * config.batch_size
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.03)
