"""Each export gives invar's own features, at a size that is resized and at one that is not."""

import logging
import shutil
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from transformers import AutoModel

import invar
from invar.encoder import onnx as onnx_export
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.encoder.vit import Backbone, build_vit
from tests.encoder.graphs import assert_portable, noise_frames
from tests.helpers import cli_refuses, pixels, run_cli, shallow

ARCHITECTURES = {"dinov2": "invar-small-v1", "dinov3": "random:vit_small_plus_patch16_dinov3"}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "my éncoder"
    save_encoder(shallow(ARCHITECTURES[request.param], 1), out)
    return out


@pytest.mark.parametrize("grid", [(16, 16), (3, 7)])
@torch.no_grad()
def test_timm_and_transformers_open_the_folder(folder, grid):
    encoder = invar.load(folder)
    frame, normalized = pixels(*(side * encoder.patch_size for side in grid))
    ours = encoder(frame)
    by_timm = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    by_transformers = AutoModel.from_pretrained(folder)(normalized)
    for cls, tokens in (
        (by_timm(normalized), by_timm.forward_features(normalized)),
        (by_transformers.pooler_output, by_transformers.last_hidden_state),
    ):
        torch.testing.assert_close(cls, ours.cls)
        torch.testing.assert_close(tokens[:, -grid[0] * grid[1] :], ours.patches.flatten(1, 2))


@pytest.mark.slow
def test_onnx_takes_any_batch_of_raw_frames(folder, monkeypatch):
    monkeypatch.setattr("invar.encoder.onnx.network.TILE_LOGITS", 20_000)  # as in a large frame
    run_cli("export", folder, "--out", folder, "--onnx", 224, "60x150", "--gpu")
    encoder = invar.load(folder)
    for size, kind in product([(224, 224), (60, 150)], ["", "-gpu"]):
        path = folder / "onnx" / "{}x{}{}.onnx".format(*size, kind)
        session = onnxruntime.InferenceSession(path)
        reference = np.load(path.with_suffix(".npz"))
        fresh = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
        for frames, expected in (
            (reference["frames"], (reference["cls"], reference["patches"])),
            (fresh, encoder(fresh)),
            (fresh[:1], encoder(fresh[:1])),
        ):
            outputs = session.run(["cls", "patches"], {"frames": frames})
            for theirs, ours in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(theirs, ours, atol=5e-4)
        assert_portable(path)


def test_a_graph_with_other_features_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("invar.encoder.onnx.stem.normalize", lambda pixels: pixels)
    with pytest.raises(invar.InvarError, match="would be off by"):
        onnx_export.export_onnx(shallow("random:test_vit", 1), tmp_path, (32, 32))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_vit_with_other_layers_is_traced(tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "torch.onnx")
    vit, model_args = build_vit("test_vit", {"depth": 1, "qk_norm": True, "act_layer": "gelu_tanh"})
    backbone = Backbone(vit, "test_vit", model_args, "test", "apache-2.0")
    path = onnx_export.export_onnx(backbone, tmp_path, (30, 50))
    assert logging.getLogger("torch.onnx").level == logging.CRITICAL
    assert_portable(path)
    frames = noise_frames(3, 30, 50)
    (patches,) = onnxruntime.InferenceSession(path).run(["patches"], {"frames": frames})
    np.testing.assert_allclose(patches, invar.Encoder(vit)(frames).patches, atol=1e-4)
    with pytest.raises(invar.InvarError, match="cannot quantize"):
        onnx_export.export_int8(backbone, tmp_path, frames, frames)


def test_a_graph_cut_short_is_refused(tmp_path):
    backbone = shallow("random:test_vit", 1)
    for _ in range(2):
        path = onnx_export.export_onnx(backbone, tmp_path, (32, 32))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(invar.InvarError, match="damaged"):
        onnx_export.export_onnx(backbone, tmp_path, (32, 32))


def test_a_graph_is_never_put_beside_other_weights(tmp_path):
    save_encoder(load_backbone("random:test_vit"), tmp_path)
    assert "another model" in cli_refuses("export", "random:test_vit2", "--out", tmp_path, "--onnx")
    assert not (tmp_path / "onnx").exists()


@pytest.mark.parametrize(("size", "message"), [("480,640", "480x640"), ("9000", "16 to 2048")])
def test_a_bad_size_is_explained(size, message):
    assert message in cli_refuses("export", "x", "--out", "y", "--onnx", size, code=2)


@pytest.mark.parametrize("has_hash", [True, False], ids=["hashed", "from an earlier version"])
def test_a_second_export_finds_zeros_inside_a_graph(shared, tmp_path, has_hash):
    def export(folder):
        backbone = shallow("random:test_vit", 1)
        save_encoder(backbone, folder)
        onnx_export.export_onnx(backbone, folder, (32, 32))

    folder = shutil.copytree(shared("with a graph", export), tmp_path / "copy")
    graph = folder / "onnx/32x32.onnx"
    if not has_hash:
        reference = dict(np.load(graph.with_suffix(".npz")))
        del reference["graph_sha256"]
        np.savez(graph.with_suffix(".npz"), **reference)
    run_cli("export", folder, "--out", folder)
    weight = max(onnx.load(graph).graph.initializer, key=lambda x: len(x.raw_data)).raw_data
    graph.write_bytes(graph.read_bytes().replace(weight, bytes(len(weight))))
    assert "32x32.onnx or its .npz is damaged" in cli_refuses("export", folder, "--out", folder)
