"""An encoder's folder: what it may say, and that it is whole whatever befalls its writer."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from PIL import Image
from safetensors.torch import save_file

import invar
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.encoder.vit import build_vit, weights_hash
from invar.eval.models import load_model_pair
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from tests.helpers import cli_refuses, run_cli

FILES = ["LICENSE", "README.md", "config.json", "model.safetensors"]


@pytest.fixture(scope="module")
def backbone():
    return load_backbone("random:test_vit")


def assert_whole(folder, backbone):
    assert sorted(path.name for path in folder.iterdir()) == FILES
    assert weights_hash(load_backbone(folder).vit) == weights_hash(backbone.vit)


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("is_ours", [True, False], ids=["with a hash", "with none"])
def test_zeroed_weights_are_refused(tmp_path, backbone, is_ours):
    save_encoder(backbone, tmp_path)
    content = (tmp_path / "model.safetensors").read_bytes()
    lost = 40 if is_ours else len(content) // 2
    if not is_ours:
        edit_config(tmp_path, lambda config: config.pop("invar"))
    invar.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(content[:-lost] + bytes(lost))
    with pytest.raises(invar.InvarError, match="damaged"):
        invar.load(tmp_path)


def test_a_second_export_finds_a_changed_config_and_restores_an_emptied_card(tmp_path, backbone):
    save_encoder(backbone, tmp_path)
    card = (tmp_path / "README.md").read_text()
    (tmp_path / "README.md").write_text("")
    save_encoder(backbone, tmp_path)
    assert (tmp_path / "README.md").read_text() == card
    edit_config(tmp_path, lambda config: config["model_args"].update(num_heads=1))
    assert "damaged copy" in cli_refuses("export", "random:test_vit", "--out", tmp_path)


def test_exports_at_once_all_succeed(tmp_path, backbone):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_encoder, [backbone] * 4, [tmp_path] * 4))
    assert_whole(tmp_path, backbone)


@pytest.mark.parametrize("renamed", range(5))
def test_an_export_that_was_killed_between_its_renames_resumes(tmp_path, backbone, renamed):
    out = tmp_path / "out"
    save_encoder(backbone, tmp_path / "whole")
    staged = shutil.copytree(tmp_path / "whole", out / ".encoder.partial")
    (out / ".invar.lock").touch()
    for name in ["model.safetensors", "README.md", "LICENSE", "config.json"][:renamed]:
        (staged / name).rename(out / name)
    run_cli("export", "random:test_vit", "--out", out)
    assert_whole(out, backbone)


def test_a_disk_that_refuses_the_weights_gives_a_message_and_a_rerun_works(tmp_path, backbone):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        output = cli_refuses("export", "random:test_vit", "--out", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Free some space" in output
    assert not list(tmp_path.iterdir())
    run_cli("export", "random:test_vit", "--out", tmp_path)
    assert_whole(tmp_path, backbone)


def test_an_export_names_no_local_path(tmp_path, backbone, corpus, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "cache"))
    start = "zed/back`zed"
    save_encoder(replace(backbone, licence="other"), Path(start))
    shutil.copytree(corpus.folder, "zed/corpus")
    Path("zed/frames").mkdir()
    Image.new("RGB", (32, 32), "red").save("zed/frames/a.png")
    changes = {"backbone": start, "anchor.frames": "zed/frames", "steps": 1, "validation.pairs": 0}
    pretrain(tiny(changes), [f"../{tmp_path.name}/zed/corpus"], Path("zed/run"))
    export(Path("zed/run"), Path("trained"))
    run_cli("export", start, "--out", "untrained")
    run_cli("export", "trained", "--out", "again")
    for folder in ("trained", "untrained", "again"):
        text = "".join(Path(folder, name).read_text() for name in FILES[:3])
        assert "zed/" not in text
        assert "`zed" not in text
        assert tmp_path.name not in text
        assert Path(folder, "README.md").read_text().count("`") % 2 == 0

    assert load_model_pair("trained").backbone.weights_hash == weights_hash(backbone.vit)
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(invar.InvarError, match="--backbone"):
        load_model_pair("trained")


@pytest.mark.parametrize(
    ("stored", "license_id", "license_name"),
    [
        ({"license": "dinov3-license"}, "other", "dinov3-license"),
        ({"tag": "eupe_lvd1689m"}, "fair-noncommercial-research-license", None),
        ({"license": "mit"}, "mit", None),
    ],
)
def test_the_licence_and_not_the_architecture_decides_the_card(
    tmp_path, stored, license_id, license_name
):
    architecture = "vit_small_patch16_dinov3_qkvb"
    vit, model_args = build_vit(architecture, {"depth": 1, "embed_dim": 48})
    save_file(vit.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": architecture, "model_args": model_args, "pretrained_cfg": stored}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_encoder(load_backbone(tmp_path), tmp_path / "out")
    card = ModelCard((tmp_path / "out/README.md").read_text())
    assert (card.data.license, card.data.license_name) == (license_id, license_name)
    is_dinov3 = license_name == "dinov3-license"
    assert ("Built with DINOv3" in card.text) == is_dinov3
    assert ("dinov3" in (tmp_path / "out/LICENSE").read_text()) == is_dinov3
