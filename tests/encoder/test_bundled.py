import json
from fractions import Fraction

import pytest
import torch
from torch import nn

import invar
from benchmarks.bundle import bundle
from invar import InvarError
from invar.encoder import bundled
from invar.encoder.loading import load_backbone
from invar.encoder.saving import save_encoder
from invar.eval.models import load_model_pair
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from tests.helpers import run_cli

LORA = {"adapters.rank": 2, "optim.lr": 0.02, "validation.pairs": 0}
FRAMES = torch.randint(256, (2, 64, 96, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(scope="module")
def lora_run(shared, corpus_path, tiny):
    return shared("bundled/run", lambda run: pretrain(tiny(LORA), [corpus_path], run))


@pytest.fixture
def mine(lora_run, tmp_path, monkeypatch):
    monkeypatch.setattr(bundled, "FOLDER", tmp_path / "weights")
    (tmp_path / "card.md").write_text("# Mine\n")
    bundle(lora_run, "mine-v1", tmp_path / "card.md", "abc")
    return tmp_path / "weights/mine-v1"


def test_a_bundle_gives_its_runs_features_and_exports_with_its_card(mine, lora_run, tmp_path):
    export(lora_run, tmp_path / "plain")
    ours, plain, backbone = (
        invar.load(name)(FRAMES).patches
        for name in ("mine-v1", tmp_path / "plain", "random:test_vit")
    )
    assert (ours - plain).abs().max() < 0.01 * (ours - backbone).abs().max()
    save_encoder(load_backbone("mine-v1"), tmp_path / "whole")
    save_encoder(load_backbone(tmp_path / "whole"), tmp_path / "again")
    assert (tmp_path / "again/README.md").read_text() == "# Mine\n"
    assert torch.equal(invar.load(tmp_path / "whole")(FRAMES).patches, ours)


def test_a_bundle_can_continue_another_and_keeps_its_backbone(mine, tiny, corpus_path, tmp_path):
    run = tmp_path / "run"
    pretrain(tiny(LORA | {"backbone": "mine-v1"}), [corpus_path], run)
    bundle(run, "mine-v2", mine / "README.md", "abc")
    export(run, tmp_path / "plain")
    ours, plain, earlier = (
        invar.load(name)(FRAMES).patches for name in ("mine-v2", tmp_path / "plain", "mine-v1")
    )
    assert (ours - plain).abs().max() < 0.01 * (ours - earlier).abs().max()
    assert load_model_pair("mine-v2").backbone.name == "random:test_vit"


def test_a_descendants_card_names_the_bundle_however_it_was_reached(
    mine, lora_run, tiny, corpus_path, tmp_path
):
    def names_it(label, run):
        export(run, tmp_path / label)
        return "It descends from `mine-v1`" in (tmp_path / label / "README.md").read_text()

    assert not names_it("unrelated", lora_run)
    save_encoder(load_backbone("mine-v1"), tmp_path / "offline")
    starts = {
        "child": {"backbone": str(tmp_path / "offline")},
        "grandchild": {"backbone": str(tmp_path / "child")},
        "warm": {"adapters.init": "mine-v1"},
    }
    for label, start in starts.items():
        pretrain(tiny(LORA | start | {"steps": 1}), [corpus_path], run := tmp_path / f"{label}-run")
        assert names_it(label, run)


def test_strength_scales_the_change_from_the_backbone(mine, lora_run, run_path, tmp_path):
    def change(name):
        ours, backbone = (load_backbone(source).vit for source in (name, "random:test_vit"))
        return (ours.blocks[0].mlp.fc1.weight - backbone.blocks[0].mlp.fc1.weight).detach()

    bundle(lora_run, "half-v1", mine / "README.md", "abc", 0.5)
    export(run_path, tmp_path / "whole")
    run_cli("export", run_path, "--out", tmp_path / "half", "--strength", 0.5)
    for whole, half in (("mine-v1", "half-v1"), (tmp_path / "whole", tmp_path / "half")):
        assert (change(whole) - 2 * change(half)).norm() < 0.01 * change(whole).norm()
    assert load_backbone(tmp_path / "half").training["strength"] == 0.5


def test_a_name_is_never_reused_and_only_adapters_are_bundled(mine, lora_run, run_path):
    with pytest.raises(InvarError, match="must never change"):
        bundle(lora_run, "mine-v1", mine / "README.md", "abc")
    with pytest.raises(InvarError, match="not a finished run with adapters"):
        bundle(run_path, "mine-v2", mine / "README.md", "abc")
    with pytest.raises(InvarError, match="no revisions"):
        invar.load("mine-v1", revision="main")
    with pytest.raises(InvarError, match="a bundled encoder such as invar-small-v3"):
        invar.load("mine")


def test_other_weights_are_never_served_under_the_name(mine):
    whole = (mine / bundled.ADAPTERS).read_bytes()
    for content in (whole[:-100], whole[:-2] + b"\x00\x3c"):
        (mine / bundled.ADAPTERS).write_bytes(content)
        with pytest.raises(InvarError, match="damaged"):
            invar.load("mine-v1")
    config = json.loads((mine / "config.json").read_text())
    config["training"]["backbone_weights"] = "another"
    (mine / "config.json").write_text(json.dumps(config))
    with pytest.raises(InvarError, match="not the model that mine-v1 was trained from"):
        invar.load("mine-v1")


def test_a_backbone_that_has_moved_on_is_taken_at_its_old_revision(mine):
    def hub(name, revision):
        backbone = load_backbone(name)
        backbone.vit.cls_token.data += revision != "abc"
        return backbone

    assert bundled.load("mine-v1", hub).name == "mine-v1"


def test_either_revision_will_do_and_with_neither_the_fix_is_to_export(mine):
    def cache(*held):
        def load(name, revision):
            if revision not in held:
                raise InvarError("It is not cached. Download the backbone.")
            return load_backbone(name)

        return load

    assert bundled.load("mine-v1", cache("abc")).name == "mine-v1"
    with pytest.raises(InvarError, match=r"not cached\. Check the network.*invar export mine-v1"):
        bundled.load("mine-v1", cache())


def test_merging_lora_is_exact():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 2))
    before = network[0].weight.tolist()
    up, down = (
        (torch.randn(shape) * 10 ** -(5 * torch.rand(shape))).half() for shape in ((2, 48), (48, 3))
    )
    bundled.merge_lora(network, {"0.up": up, "0.down": down})
    for row, column in ((0, 0), (1, 2)):
        terms = zip(up[row].tolist(), down[:, column].tolist(), strict=True)
        change = sum(Fraction(a) * Fraction(b) for a, b in terms)
        assert network[0].weight[row, column] == torch.tensor(before[row][column] + float(change))
