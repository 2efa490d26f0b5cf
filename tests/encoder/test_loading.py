import json
import shutil
import sys
from dataclasses import replace
from functools import partial

import pytest
import timm
import torch
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import save_file
from transformers import AutoModel, Dinov2WithRegistersConfig, DINOv3ViTConfig

import invar
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.encoder.vit import MEAN
from tests.helpers import DINOV2, cli_refuses, pixels
from tests.helpers import invar as run


@pytest.mark.slow
def test_dinov2_matches_transformers_own_model():
    frame, normalized = pixels(518, 518)  # the size at which neither resamples positions
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(DINOV2)(normalized).last_hidden_state
    ours = invar.load(DINOV2)(frame)
    torch.testing.assert_close(ours.cls, theirs[:, 0], atol=2e-3, rtol=0)
    torch.testing.assert_close(ours.patches.flatten(1, 2), theirs[:, 1:], atol=2e-3, rtol=0)


@pytest.mark.slow
def test_at_other_sizes_dinov2_differs_from_transformers_only_by_antialiasing(monkeypatch):
    frame, normalized = pixels(112, 112)
    ours = invar.load(DINOV2)(frame).patches.flatten(1, 2)
    theirs = AutoModel.from_pretrained(DINOV2).requires_grad_(False)
    assert (theirs(normalized).last_hidden_state[:, 1:] - ours).abs().max() > 0.1
    antialiased = partial(torch.nn.functional.interpolate, antialias=True)
    monkeypatch.setattr(torch.nn.functional, "interpolate", antialiased)
    torch.testing.assert_close(theirs(normalized).last_hidden_state[:, 1:], ours, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_dinov2_with_registers_matches_transformers_own_model(tmp_path):
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
    config = Dinov2WithRegistersConfig(**sizes, num_hidden_layers=2)
    theirs = AutoModel.from_config(config).eval()
    torch.nn.init.normal_(theirs.embeddings.register_tokens)
    theirs.save_pretrained(tmp_path)
    frame, normalized = pixels(518, 518)
    with torch.no_grad():
        tokens = theirs(normalized).last_hidden_state
    ours = invar.load(tmp_path)(frame)
    torch.testing.assert_close(ours.cls, tokens[:, 0], atol=2e-4, rtol=0)
    torch.testing.assert_close(ours.patches.flatten(1, 2), tokens[:, 5:], atol=2e-4, rtol=0)


@pytest.mark.slow
def test_metas_dinov2_with_registers_matches_transformers_own_model():
    name = "facebook/dinov2-with-registers-small"
    frame, normalized = pixels(112, 154)
    tokens = AutoModel.from_pretrained(name).requires_grad_(False)(normalized).last_hidden_state
    backbone = load_backbone(name)
    ours = invar.Encoder(backbone.vit)(frame)
    torch.testing.assert_close(ours.cls, tokens[:, 0], atol=1e-3, rtol=0)
    torch.testing.assert_close(ours.patches.flatten(1, 2), tokens[:, 5:], atol=1e-3, rtol=0)
    assert backbone.licence == "apache-2.0"


@pytest.mark.parametrize(
    "mlp", [{}, {"use_gated_mlp": True, "hidden_act": "silu"}], ids=["S", "S+"]
)
@torch.no_grad()
def test_dinov3_matches_transformers_own_model(tmp_path, mlp):
    config = DINOv3ViTConfig(num_hidden_layers=2, num_register_tokens=4, **mlp)
    theirs = AutoModel.from_config(config).eval()
    for weight in theirs.parameters():  # Biases and scales start as constants, which hide a swap.
        weight += 0.05 * torch.randn_like(weight)
    theirs.save_pretrained(tmp_path / "theirs")
    frame, normalized = pixels(48, 112)
    tokens = theirs(normalized).last_hidden_state
    save_encoder(load_backbone(tmp_path / "theirs"), tmp_path / "ours")
    ours = invar.load(tmp_path / "ours")(frame)
    torch.testing.assert_close(ours.cls, tokens[:, 0], atol=2e-4, rtol=0)
    torch.testing.assert_close(ours.patches.flatten(1, 2), tokens[:, 5:], atol=2e-4, rtol=0)
    assert "Built with DINOv3" in (tmp_path / "ours/README.md").read_text()


@pytest.mark.parametrize(
    ("change", "message"), [({"hidden_size": 96}, "widths"), ({"hidden_act": "relu"}, "hidden_act")]
)
def test_a_dinov3_that_timm_cannot_build_is_refused(tmp_path, change, message):
    DINOv3ViTConfig(**change).save_pretrained(tmp_path)
    with pytest.raises(invar.InvarError, match=message):
        invar.load(tmp_path)


def test_timms_name_for_dinov2_gives_the_same_weights():
    assert load_backbone("vit_small_patch14_dinov2").name == DINOV2


@pytest.mark.slow
@pytest.mark.parametrize("name", [DINOV2, "random:vit_small_plus_patch16_dinov3"])
def test_timm_opens_an_export_at_any_multiple_of_the_patch(tmp_path, name):
    out = tmp_path / "my éncoder"
    backbone = load_backbone(name)
    save_encoder(backbone, out)
    files = sorted(path.name for path in out.iterdir())
    assert files == ["LICENSE", "README.md", "config.json", "model.safetensors"]
    assert ("Built with DINOv3" in (out / "README.md").read_text()) == ("dinov3" in name)
    theirs = timm.create_model(f"local-dir:{out}", pretrained=True).eval()
    assert tuple(theirs.pretrained_cfg["mean"]) == MEAN
    exported = invar.load(out)
    frame, normalized = pixels(3 * exported.patch_size, 7 * exported.patch_size)
    original = invar.Encoder(backbone.vit)(frame)
    with torch.no_grad():
        torch.testing.assert_close(theirs(normalized), original.cls)
    torch.testing.assert_close(exported(frame), original, atol=0, rtol=0)


@pytest.mark.parametrize("model_args", [{}, {"pre_norm": True}], ids=["plain", "clip-like"])
def test_a_vit_with_its_own_normalization_keeps_its_features(tmp_path, model_args):
    mean = [0.5, 0.4, 0.3]
    std = [0.5, 0.6, 0.7]
    theirs = timm.create_model("test_vit", **model_args).eval()
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": model_args}
    config["pretrained_cfg"] = {"mean": mean, "std": std}
    (tmp_path / "config.json").write_text(json.dumps(config))
    frame, normalized = pixels(160, 160, mean, std)
    with torch.no_grad():
        expected = theirs.forward_features(normalized)[:, 1:]
    actual = invar.load(tmp_path)(frame).patches.flatten(1, 2)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_a_backbones_own_licence_travels_with_it(tmp_path):
    terms = replace(load_backbone("random:test_vit"), licence="other", licence_text="Terms.")
    save_encoder(terms, tmp_path / "first")
    save_encoder(load_backbone(tmp_path / "first"), tmp_path / "second")
    assert (tmp_path / "second" / "LICENSE").read_text() == "Terms."


@pytest.mark.slow
def test_someone_elses_dinov2_is_not_assumed_to_be_apache(tmp_path):
    for file in ("config.json", "model.safetensors"):
        (tmp_path / file).symlink_to(hf_hub_download(DINOV2, file))
    assert load_backbone(DINOV2).licence == "apache-2.0"
    assert load_backbone(tmp_path).licence == "unknown"
    (tmp_path / "README.md").write_bytes(b"---\r\nlicense: apache-2.0\r\n---\r\nlicense: mit")
    assert load_backbone(tmp_path).licence == "apache-2.0"


def test_export_repeats_but_never_overwrites(tmp_path):
    save_encoder(load_backbone("random:test_vit"), tmp_path)
    (tmp_path / "README.md").write_text("Edited.")
    (tmp_path / "LICENSE").unlink()
    save_encoder(load_backbone("random:test_vit"), tmp_path)
    assert (tmp_path / "README.md").read_text() == "Edited."
    assert (tmp_path / "LICENSE").exists()
    with pytest.raises(invar.InvarError, match="another model"):
        save_encoder(load_backbone("random:test_vit2"), tmp_path)
    assert load_backbone(tmp_path).architecture == "test_vit"


def test_loading_leaves_the_callers_random_numbers_alone():
    state = torch.get_rng_state()
    invar.load("random:test_vit")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("runs/none/encoder", {}, "not a folder"),
        ("", {}, "not a folder"),
        (".", {"revision": "main"}, "no revisions"),
        ("random:resnet18", {}, "not a plain ViT"),
        ("random:test_vit", {"device": "cuda:99"}, "cannot be used"),
        ("random:test_vit", {"input_range": (1, 0)}, r"\(low, high\)"),
    ],
)
def test_a_bad_argument_is_explained(name, options, message):
    with pytest.raises(invar.InvarError, match=message):
        invar.load(name, **options)


def test_a_run_and_a_damaged_encoder_are_explained(tmp_path, run_path, encoder_path):
    with pytest.raises(invar.InvarError, match="invar export"):
        invar.load(run_path)
    copy = shutil.copytree(encoder_path, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(invar.InvarError, match="damaged"):
        invar.load(copy)
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")  # a pickle is never tried
    with pytest.raises(invar.InvarError, match=r"no model\.safetensors"):
        invar.load(copy)


def test_weights_that_cannot_be_downloaded_never_become_random_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    output = cli_refuses("export", DINOV2, "--out", tmp_path / "out")
    assert "could not be downloaded" in output
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_loading_imports_neither_the_simulator_nor_the_trainer(encoder_path):
    code = "import invar, sys; invar.load(sys.argv[1]); print(sorted(sys.modules))"
    modules = run("-c", code, encoder_path, program=sys.executable)
    assert "'timm'" in modules
    assert "'mujoco'" not in modules
    assert "'accelerate'" not in modules
