import json
import shutil

import av
import numpy as np
import pytest
import torch
from PIL import Image

from invar import InvarError
from invar.encoder.loading import load_backbone
from invar.encoder.lora import merge_lora_state
from invar.encoder.vit import run_vit
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from tests.helpers import real_data
from tests.pretrain.tools import batches_of, final_state, keys_of, method_for, write_tar


@pytest.fixture
def labelled(tmp_path, corpus):
    """120 pairs in 60 episodes, whose keys spell their labels."""
    jpeg = next(corpus.samples("train", 1)).files["clean.jpg"]
    files = []
    for index in range(120):
        robot = ("arm", "hand")[index // 60]
        task = ("pour", "stack", "play")[index // 2 % 3]
        objects = (["cup"], ["cup", "block"])[index % 2]
        parts = {i: {"name": f"{name}_{i}", "role": "object"} for i, name in enumerate(objects)}
        record = {"robot": robot, "task": task, "episode": index // 2, "mask_ids": parts}
        key = f"{robot} {task} {'+'.join(objects)} {index // 2}"
        files += [(f"{key}.{view}.jpg", jpeg) for view in ("clean", "rand0")]
        files.append((f"{key}.json", json.dumps(record).encode()))
    return write_tar(tmp_path / "labelled.tar", files)


def kept(config, data):
    return {tuple(key.split()) for key in keys_of(config, data, steps=30)}


def test_a_subset_holds_all_that_matches_and_nothing_else(labelled, tiny):
    every = kept(tiny(), labelled)
    assert len(every) == 120
    subset = {"data.robots": "hand", "data.tasks": "pour, play", "data.objects": "[cup]"}
    expected = {k for k in every if k[0] == "hand" and k[1] != "stack" and k[2] == "cup"}
    assert kept(tiny(subset), labelled) == expected
    with pytest.raises(InvarError, match="Did you mean 'stack'"):
        kept(tiny({"data.tasks": "stak"}), labelled)


def test_shares_take_whole_episodes_and_nest_whatever_the_seed(labelled, tiny):
    quarter, half = (
        kept(tiny({"data.share": s, "seed": int(8 * s)}), labelled) for s in (0.25, 0.5)
    )
    assert quarter < half
    assert 16 <= len(quarter) <= 44 < len(half) <= 80
    assert len(quarter) == 2 * len({key[-1] for key in quarter})
    with pytest.raises(InvarError, match="none is in the subset"):
        kept(tiny({"data.share": 1e-9}), labelled)


def test_our_own_corpus_has_the_labels_that_subsets_read(corpus, tiny):
    samples = list(corpus.samples("train", 99))
    task = samples[0].record["task"]
    config = tiny({"data.tasks": task, "data.robots": "builtin"})
    assert set(keys_of(config, corpus.folder, steps=8)) == {
        s.key for s in samples if s.record["task"] == task
    }


def test_validation_is_the_same_under_any_subset(tmp_path, corpus, tiny, run_path):
    pretrain(tiny({"data.share": 0.6, "steps": 1}), [corpus.folder], tmp_path)
    ours, whole = (read_metrics(run)[-1] for run in (tmp_path, run_path))
    for name in ("val_backbone/patch_matching", "val_backbone/action_probe"):
        assert ours[name] == pytest.approx(whole[name])


def test_who_sees_which_view(tmp_path, tiny):
    files = []
    for value, view in enumerate(("clean", "rand0", "rand1")):
        Image.new("L", (16, 16), value).save(tmp_path / "view.png")
        files.append((f"a.{view}.png", (tmp_path / "view.png").read_bytes()))

    def seen(**changes):
        config = tiny({"batch_size": 400, "views.frame_size": 16} | changes)
        batch = batches_of(config, write_tar(tmp_path / "a.tar", files))[0]
        return list(
            zip(batch.teacher[:, 0, 0, 0].tolist(), batch.student[:, 0, 0, 0].tolist(), strict=True)
        )

    assert set(seen()) == {(0, 1), (0, 2)}
    assert set(seen(**{"teacher.sees": "randomized"})) == {(1, 2), (2, 1)}


@pytest.mark.parametrize(
    "backbone", ["test_vit", pytest.param("vit_small_patch16_dinov3_qkvb", marks=pytest.mark.slow)]
)
def test_adapters_alone_learn_and_merge_into_a_plain_vit(corpus, tiny, backbone):
    config = tiny(
        {"adapters.rank": 2, "backbone": f"random:{backbone}", "batch_size": 2, "optim.lr": 0.05}
    )
    method = method_for(config)
    plain = load_backbone(config.backbone).vit
    with torch.no_grad():  # or a random DINOv3's blocks hardly count
        for name, weight in method.student.named_parameters():
            weight += 0.3 * ("gamma" in name)
    before = {name: weight.clone() for name, weight in method.student.state_dict().items()}
    for step in range(2):
        method.step(batches_of(config, corpus.folder)[step], step)
    after = method.student.state_dict()
    changed = {name for name in after if not torch.equal(after[name], before[name])}
    assert changed == {name for name in after if name.endswith((".up", ".down"))}
    assert any("qkv" in name for name in changed)
    plain.load_state_dict(merge_lora_state(after))
    pixels = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(
        run_vit(plain, pixels), run_vit(method.student.vit, pixels), atol=2e-3, rtol=0
    )


def test_an_adapter_run_exports_a_low_rank_change(tmp_path, corpus, tiny):
    pretrain(tiny({"adapters.rank": 3, "teacher.momentum": 0.5}), [corpus.folder], tmp_path / "run")
    export(tmp_path / "run", tmp_path / "encoder")
    ours, theirs = (load_backbone(name).vit for name in (tmp_path / "encoder", tiny().backbone))
    change = ours.blocks[1].mlp.fc1.weight - theirs.blocks[1].mlp.fc1.weight
    assert torch.linalg.matrix_rank(change, rtol=1e-3) == 3
    assert torch.equal(ours.pos_embed, theirs.pos_embed)
    assert all(
        key.split("/")[0].endswith((".up", ".down"))
        for key in final_state(tmp_path / "run")["optimizer"]
    )


def test_real_frames_are_their_share_of_each_batch_and_go_to_both_networks(tmp_path, corpus, tiny):
    folder = tmp_path / "caméra 1"
    (folder / "day 2").mkdir(parents=True)
    with av.open(real_data("INVAR_TEST_DATA", "droid-many-rigs") / "train/0/0.mp4") as video:
        frame = next(video.decode(video=0)).to_image()
    names = {"a.JPG": "RGB", "day 2/b.png": "RGBA", "day 2/c.jpeg": "L", "d.webp": "RGB"}
    for name, mode in names.items():
        frame.convert(mode).save(folder / name)
    (folder / "._a.JPG").write_bytes(b"Finder")
    changes = {"anchor.frames": str(folder), "anchor.share": 0.25, "batch_size": 8}
    batches = batches_of(tiny(changes), corpus.folder)
    seen = []
    for batch in (batches[0], batches[1]):
        real = np.isin(batch.keys, list(names))
        assert real.sum() == 2
        assert torch.equal(batch.teacher[real], batch.student[real])
        assert batch.teacher[real].float().std() > 20
        seen += batch.keys
    assert set(names) < set(seen)

    relit = batches_of(tiny(changes | {"anchor.jitter": 1}), corpus.folder)[1]
    assert torch.equal(relit.teacher, batch.teacher)
    assert torch.equal(relit.student[~real], batch.student[~real])
    for before, after in zip(batch.student[real], relit.student[real], strict=True):
        assert (after.float() - before).abs().mean() > 3
        assert np.corrcoef(before[..., 1].flatten(), after[..., 1].flatten())[0, 1] > 0.8

    pretrain(tiny(changes), [corpus.folder], tmp_path / "run")
    export(tmp_path / "run", tmp_path / "encoder")
    assert "32 simulated pairs and 4 real frames" in (tmp_path / "encoder/README.md").read_text()
    moved = changes | {"anchor.frames": str(shutil.move(folder, tmp_path / "moved"))}
    pretrain(tiny(moved), [corpus.folder], tmp_path / "run")
    (tmp_path / "moved/d.webp").unlink()
    with pytest.raises(InvarError, match="fingerprint of the real frames"):
        pretrain(tiny(moved), [corpus.folder], tmp_path / "run")
    with pytest.raises(InvarError, match="holds no pictures"):
        batches_of(tiny({"anchor.frames": str(tmp_path / "run")}), corpus.folder)
