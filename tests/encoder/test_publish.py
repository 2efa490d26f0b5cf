import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import ModelCard, constants
from safetensors.torch import save

import invar
from invar._utils.files import sha256
from invar.cli import main
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from tests.encoder.hub import serve_hub
from tests.helpers import cli_refuses, pixels, run_cli

NAME = "lab/encoder"
FRAME, NORMALIZED = pixels(32, 48)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_hub(monkeypatch, tmp_path) as hub:
        yield hub


@pytest.fixture
def mine(encoder_path, tmp_path):
    folder = shutil.copytree(encoder_path, tmp_path / "my éncoder")
    (folder / "onnx").mkdir()
    stamp = json.loads((folder / "config.json").read_text())["invar"]["weights"]
    (folder / "onnx/32x32.onnx").write_text(f"a graph for {stamp}")
    np.savez(folder / "onnx/32x32.npz", graph_sha256=sha256(folder / "onnx/32x32.onnx"))
    (folder / "notes.txt").write_text("not for others")
    return folder


@pytest.fixture
def other(tmp_path):
    save_encoder(load_backbone("random:test_vit2"), tmp_path / "other")
    return tmp_path / "other"


def publish(folder, *flags, repo=NAME):
    main(["publish", str(folder), "--repo", repo, *flags])


def same(name, folder, **options):
    return torch.equal(invar.load(name, **options)(FRAME).cls, invar.load(folder)(FRAME).cls)


def test_an_encoder_goes_up_private_and_whole_and_comes_back(hub, mine):
    output = run_cli("publish", mine, "--repo", NAME)
    repo = hub.repos[NAME]
    assert repo.private
    assert f"revision='{repo.head}'" in output
    ours = {"LICENSE", "README.md", "config.json", "model.safetensors", "onnx/32x32.onnx"}
    assert set(repo.files) == ours | {"onnx/32x32.npz", ".gitattributes"}
    card = ModelCard(repo.files["README.md"].decode())
    assert card.data.license == "apache-2.0"
    assert f'invar.load("{NAME}")' in card.text
    assert same(NAME, mine)
    by_timm = timm.create_model(f"hf-hub:{NAME}", pretrained=True).eval()
    torch.testing.assert_close(by_timm(NORMALIZED), invar.load(mine)(FRAME).cls)


def test_no_path_or_secret_goes_up_from_an_earlier_export(hub, mine):
    config = json.loads((mine / "config.json").read_text())
    training = config["invar"]["training"]
    config["invar"]["made_from"] = "ada/run"
    training["backbone"] = "/home/ada/back`bone"
    training["corpus"]["corpora"][0]["path"] = "https://ada:pw@host/a.tar?sig=x"
    training["config"] |= {"backbone": "ada/dino", "anchor": {"frames": "../home/ada/frames"}}
    training["config"]["a_later_field"] = ["ada"]
    (mine / "config.json").write_text(json.dumps(config))
    card = (mine / "README.md").read_text().replace("random:test_vit", training["backbone"])
    (mine / "README.md").write_text(card)
    publish(mine)
    sent = b"".join(hub.repos[NAME].files[name] for name in ("config.json", "README.md")).decode()
    assert not re.search(r"\bada\b|sig=", sent)
    assert load_backbone(NAME).training["config"]["optim"] == training["config"]["optim"]


def test_a_licence_that_the_hub_does_not_list_goes_up_by_name(hub, tmp_path):
    backbone = load_backbone("random:test_vit")
    terms = replace(backbone, name="maker/vit@v2", licence="Sapiens2 License", licence_text="Terms")
    save_encoder(terms, tmp_path / "out")
    publish(tmp_path / "out")
    header = ModelCard(hub.repos[NAME].files["README.md"].decode()).data
    assert (header.license, header.license_name) == ("other", "sapiens2-license")
    assert (header.license_link, header.base_model) == ("LICENSE", "maker/vit")


def test_the_hubs_reason_for_rejecting_a_card_is_shown(hub, mine):
    (mine / "README.md").write_text("---\nlicense: ours\n---\n")
    assert '"license" must be one of' in cli_refuses("publish", mine, "--repo", NAME)


def test_what_arrived_is_verified_and_a_second_publish_repairs_it(hub, mine):
    hub.after_commit = lambda: hub.repos[NAME].files.update({"onnx/32x32.onnx": b"cut"})
    assert "not the one that was sent" in cli_refuses("publish", mine, "--repo", NAME)
    hub.after_commit = lambda: None
    publish(mine)
    assert hub.repos[NAME].files["onnx/32x32.onnx"] == (mine / "onnx/32x32.onnx").read_bytes()


def test_an_outage_is_never_taken_for_a_missing_file(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its tries.
    model = timm.create_model("vit_small_patch14_dinov2", depth=1, img_size=28, num_classes=0)
    config = {
        "model_type": "dinov2",
        "hidden_size": 384,
        "model_args": {"depth": 1, "img_size": 28},
    }
    half = [0.5] * 3
    files = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": save(model.state_dict()),
        "preprocessor_config.json": json.dumps({"image_mean": half, "image_std": half}).encode(),
        "README.md": b"---\nlicense: other\nlicense_name: ours\n---\n",
        "LICENSE.md": b"Terms",
    }
    hub.create(NAME, private=False).commit(files)
    for name in ("preprocessor_config.json", "README.md", "LICENSE.md"):
        hub.unavailable = {name}
        with pytest.raises(invar.InvarError, match=f"{name} could not be downloaded"):
            load_backbone(NAME)
    hub.unavailable = set()
    backbone = load_backbone(NAME)
    assert (backbone.licence, backbone.licence_text) == ("ours", "Terms")
    frame, normalized = pixels(28, 28, half, half)
    torch.testing.assert_close(
        invar.Encoder(backbone.vit)(frame).cls, model(normalized), atol=1e-4, rtol=0
    )

    (blob,) = tmp_path.glob("cache/*/snapshots/*/model.safetensors")
    content = blob.read_bytes()
    blob.resolve().chmod(0o644)
    blob.write_bytes(content[:-64] + bytes(64))
    with pytest.raises(invar.InvarError, match=r"damaged.*downloaded again"):
        load_backbone(NAME)


def test_a_dry_run_lists_the_files_and_sends_nothing(hub, mine, capsys):
    publish(mine, "--dry-run")
    assert re.search(r"model\.safetensors.*private", capsys.readouterr().out, re.DOTALL)
    assert not hub.requests


def test_public_is_never_implied(hub, mine):
    publish(mine, "--public")
    assert not hub.repos[NAME].private
    with pytest.raises(SystemExit, match="is public"):
        publish(mine)
    hub.create("lab/closed", private=True)
    with pytest.raises(SystemExit, match="is private"):
        publish(mine, "--public", repo="lab/closed")


def test_other_weights_need_replace_and_the_old_revision_stays(hub, mine, other):
    publish(mine)
    first = hub.repos[NAME].head
    publish(mine)
    with pytest.raises(SystemExit, match="--replace"):
        publish(other)
    assert hub.repos[NAME].head == first
    publish(other, "--replace")
    assert "onnx/32x32.onnx" not in hub.repos[NAME].files  # it was of the old weights
    assert same(NAME, other)
    assert same(NAME, mine, revision=first)
    assert same(load_backbone(f"{NAME}@{first}").name, mine)


def test_a_card_that_was_edited_on_the_hub_needs_replace(hub, mine):
    publish(mine)
    repo = hub.repos[NAME]
    repo.commit(repo.files | {"README.md": b"theirs"})
    with pytest.raises(SystemExit, match="may have been edited"):
        publish(mine)
    assert repo.files["README.md"] == b"theirs"
    publish(mine, "--replace")
    assert repo.files["README.md"] != b"theirs"


def test_a_commit_that_lands_meanwhile_is_kept(hub, mine):
    repo = hub.create(NAME, private=True)
    hub.before_commit = lambda: repo.commit({"README.md": b"theirs"})
    with pytest.raises(SystemExit, match="not updated"):
        publish(mine)
    assert repo.files == {"README.md": b"theirs"}


@pytest.mark.parametrize("how", ["told", "unplugged"])
def test_what_was_loaded_once_loads_offline(hub, mine, monkeypatch, how):
    publish(mine)
    revisions = [None, hub.repos[NAME].head]
    for revision in revisions:
        invar.load(NAME, revision=revision)
    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "told")
    assert all(same(NAME, mine, revision=revision) for revision in revisions)


def test_a_wrong_revision_and_a_private_model_are_explained(hub, mine, monkeypatch):
    publish(mine)
    with pytest.raises(invar.InvarError, match="no revision 'v9'"):
        invar.load(NAME, revision="v9")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(invar.InvarError, match="hf auth login"):
        invar.load(NAME)
    with pytest.raises(SystemExit, match="not logged in"):
        publish(mine)


def test_what_cannot_be_published_is_explained(hub, mine, run_path, tmp_path):
    save_encoder(replace(load_backbone("random:test_vit"), licence="other"), tmp_path / "bare")
    cut = shutil.copytree(mine, tmp_path / "cut")
    (cut / "model.safetensors").write_bytes(b"cut short")
    foreign = shutil.copytree(mine, tmp_path / "foreign")
    (foreign / "onnx/32x32.onnx").write_text("a graph for other weights")
    for folder, repo, message in (
        (mine, "encoder", "OWNER/NAME"),
        (mine, "others/encoder", "may not write"),
        (run_path, NAME, "invar export"),
        (tmp_path / "bare", NAME, "text of the backbone's license"),
        (cut, NAME, "damaged"),
        (foreign, NAME, "another encoder's"),
    ):
        with pytest.raises(SystemExit, match=message):
            publish(folder, repo=repo)
    assert not hub.repos
