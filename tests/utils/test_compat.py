"""Each private interface still does what invar relies on."""

import copy
import inspect
import multiprocessing
import signal
import tarfile
from dataclasses import replace
from functools import partialmethod
from types import SimpleNamespace

import mujoco_menagerie
import pytest
import timm
import torch
from accelerate import Accelerator
from torch.nn import functional
from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling

from invar._utils import compat
from invar._utils.files import sha256
from invar._utils.processes import signal_handler
from invar.sim.robots import menagerie
from tests.pretrain.tools import write_tar

SMALL = {"depth": 2, "embed_dim": 48, "num_heads": 3, "num_classes": 0, "dynamic_img_size": True}


def small_vit(architecture="vit_small_patch16_dinov3_qkvb"):
    vit = timm.create_model(architecture, **SMALL).eval()
    for name, weight in vit.named_parameters():
        if "gamma" in name:  # Near 0, they would hide every block.
            weight.data.fill_(0.5)
    return vit


def test_accelerate_forgets_an_earlier_runs_settings():
    for precision in ("bf16", "no"):  # Without a reset, accelerate refuses the second.
        compat.reset_accelerate()
        assert Accelerator(cpu=True, mixed_precision=precision).mixed_precision == precision
    compat.reset_accelerate()


@pytest.mark.parametrize("was_installed", [False, True])
def test_loader_workers_end_on_request_and_leave_sigchld_as_it_was(monkeypatch, was_installed):
    monkeypatch.setattr(signal_handling, "_SIGCHLD_handler_set", was_installed)
    children = set(multiprocessing.active_children())

    def handler(*_):
        pass

    with signal_handler(signal.SIGCHLD, handler):
        with compat.no_worker_death_handler():
            batches = iter(DataLoader(range(9), num_workers=1))
            assert signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
            assert set(multiprocessing.active_children()) - children
            compat.shut_down_workers(batches)
        assert signal.getsignal(signal.SIGCHLD) is handler
    assert set(multiprocessing.active_children()) <= children
    assert signal_handling._SIGCHLD_handler_set == was_installed


def test_the_recompile_limit_holds_within_its_block():
    graphs = []
    double = torch.compile(
        lambda x: 2 * x, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph
    )
    before = torch._dynamo.config.recompile_limit
    with compat.recompile_limit(2):
        for size in range(2, 6):
            double(torch.ones(size))
    assert len(graphs) == 2
    assert torch._dynamo.config.recompile_limit == before


def test_a_backends_failure_arrives_with_its_cause():
    with pytest.raises(compat.compiler_error()) as raised:
        torch.compile(lambda x: 2 * x, backend=lambda *_: 1 / 0)(torch.ones(2))
    assert isinstance(raised.value.inner_exception, ZeroDivisionError)


def test_the_fused_lerp_is_lerp():
    tensors = [torch.zeros(2), torch.ones(3)]
    compat.fused_lerp_(tensors, [torch.full((2,), 4.0), torch.full((3,), 5.0)], 0.25)
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [2, 2, 2]]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednns_linear_layer_is_torchs():
    arguments = torch.randn(4, 6), torch.randn(5, 6), torch.randn(5)
    assert compat.has_onednn_linear()
    torch.testing.assert_close(compat.onednn_linear(*arguments), functional.linear(*arguments))


@pytest.mark.slow
def test_deepspeed_still_has_the_names_that_are_patched():
    """tests/pretrain/test_engines.py trains and resumes through them."""
    from deepspeed import ops
    from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer

    before = ops.__compatible_ops__["deepspeed_shm_comm"]
    with compat.no_deepspeed_shm_comm():
        assert ops.__compatible_ops__["deepspeed_shm_comm"] is False
    assert ops.__compatible_ops__["deepspeed_shm_comm"] == before

    link = DeepSpeedZeroOptimizer._lazy_init_hp_params_optimizer_state
    assert "_hp_optimizer_states_linked" in inspect.getsource(link)
    flags = []
    optimizer = SimpleNamespace(
        _hp_optimizer_states_linked=True,
        _lazy_init_hp_params_optimizer_state=lambda: flags.append(
            optimizer._hp_optimizer_states_linked
        ),
    )
    compat.relink_zero_optimizer_state(optimizer)
    assert flags == [False]


def test_timm_calls_the_qkv_layer_once_it_is_told_to():
    vit = small_vit()
    calls = []
    vit.blocks[0].attn.qkv.register_forward_hook(lambda *_: calls.append(1))
    pixels = torch.randn(1, 3, 32, 32)
    expected = vit.forward_features(pixels)
    compat.call_qkv_layers(vit)
    calls.clear()
    torch.testing.assert_close(vit.forward_features(pixels), expected)
    assert calls == [1]


def test_the_rope_table_is_built_once_for_each_grid():
    vit = small_vit()
    frames = [torch.randn(1, 3, side, side) for side in (32, 48, 32)]
    expected = list(map(vit.forward_features, frames))
    compat.cache_rope_table(vit)
    torch.testing.assert_close(list(map(vit.forward_features, frames)), expected)
    assert vit.rope.get_embed.cache_info()[:2] == (1, 2)


@pytest.mark.parametrize("architecture", ["vit_tiny_patch16_224", "vit_small_patch16_dinov3"])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_skipping_patches_in_the_last_mlp_keeps_the_cls_token(architecture, compiled):
    vit = small_vit(architecture)
    pixels = torch.randn(2, 3, 32, 32)
    expected = vit.forward_features(pixels)
    assert compat.can_skip_patches(vit)
    compat.skip_patches_in_last_mlp(vit)
    vit = copy.deepcopy(vit)
    for block in vit.blocks if compiled else ():
        block.compile(backend="eager", fullgraph=True)
    tokens = vit.forward_features(pixels)
    torch.testing.assert_close(tokens[:, 0], expected[:, 0])
    assert not torch.allclose(tokens[:, -1], expected[:, -1], atol=1e-3)


def test_accelerate_takes_a_world_size_and_trackers_after_it_is_made(tmp_path):
    compat.reset_accelerate()
    try:
        accelerator = Accelerator(cpu=True)
        compat.set_world_size(accelerator, 3)
        assert accelerator.num_processes == 3
        compat.set_world_size(accelerator, 1)
        compat.attach_trackers(accelerator, ["tensorboard"], tmp_path)
        accelerator.init_trackers("project")
        accelerator.trackers[0].finish()
    finally:
        compat.reset_accelerate()
    assert list(tmp_path.glob("project/events.*"))
    assert (compat.tracker_names()["tensorboard"], compat.tracker_names()["aim"]) == (True, False)


@pytest.mark.parametrize("architecture", ["vit_small_patch14_dinov2", "vit_small_patch16_dinov3"])
def test_capturing_attention_and_simplifying_a_block_keep_its_function(architecture):
    vit = small_vit(architecture)
    pixels = torch.randn(1, 3, 112, 112)
    expected = vit.forward_features(pixels)
    with compat.captured_attention(vit.blocks[-1]) as captured:
        torch.testing.assert_close(vit.forward_features(pixels), expected)
    assert vit.blocks[-1].attn.fused_attn
    for block in vit.blocks:
        compat.simplify_block_for_onnx(block)
    torch.testing.assert_close(vit.forward_features(pixels), expected)
    assert not [name for name in vit.state_dict() if ".ls" in name]
    (weights,) = captured
    torch.testing.assert_close(weights.sum(dim=-1), torch.ones(1, 3, expected.shape[1]))


def test_menagerie_downloads_on_a_python_without_tar_filters(tmp_path, monkeypatch):
    archive = write_tar(tmp_path / "arm.tar", [("arm/arm.xml", b'<mujoco model="arm"/>')])
    known = mujoco_menagerie.get("aloha")
    robot = replace(
        known,
        name="arm",
        asset=archive.name,
        sha256=sha256(archive),
        download_size=archive.stat().st_size,
        entry_points=(replace(known.entry_points[0], name="arm", file="arm.xml"),),
    )
    monkeypatch.setattr(mujoco_menagerie, "get", {"arm": robot}.get)
    monkeypatch.delenv("MENAGERIE_ROOT", raising=False)
    monkeypatch.setenv("MENAGERIE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MENAGERIE_BASE_URL", tmp_path.as_uri())
    if hasattr(tarfile, "data_filter"):  # Give tarfile the interface that it has in 3.11.2.
        extract = partialmethod(tarfile.TarFile.extractall, filter="fully_trusted")
        monkeypatch.setattr(tarfile.TarFile, "extract_trusted", extract, raising=False)
        monkeypatch.setattr(
            tarfile.TarFile, "extractall", lambda tar, path: tar.extract_trusted(path)
        )
        monkeypatch.delattr(tarfile, "data_filter")
    assert menagerie.published("arm", "arm").modelname == "arm"
