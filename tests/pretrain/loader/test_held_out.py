"""Nothing that is held out is trained on, and nothing that was trained on is scored."""

import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from invar import InvarError
from invar._utils.files import read_json, sha256, write_json
from invar._utils.images import write_image
from invar.data.shards.listing import CorpusListing
from invar.data.shards.splits import assign_splits
from invar.eval.models import load_model_pair
from invar.eval.patch_matching import patch_matching
from invar.eval.segmentation import SegmentationProbe
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.real_frames import RealFrames
from invar.pretrain.loader.sources import open_data
from tests.helpers import cli_refuses
from tests.pretrain.tools import bare_shards, write_tar

ONE_STEP = {"steps": 1, "validation.pairs": 0}


def split_of(name, **patterns):
    listing = CorpusListing("/test/data", None, [f"/test/data/{name}"])
    (splits,) = assign_splits([listing], patterns)
    return next(split for split, tars in splits.items() if tars)


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "shard-0 testbed/a valve-0 train/aloha-0 contest-0 interval_3 train_seen/0"),
        ("val", "val_unseen/0 sim-val-0 val-aloha-0 Validation/a valset/0 train/a/val0 simVal_1"),
        ("test", "test_set/0 holdout-0 eval-0 held-out/a testdata/0 aloha_test-0-of-8 test/a/b"),
    ],
)
def test_a_plain_name_gives_its_split(split, names):
    assert {split_of(f"{name}.tar") for name in names.split()} == {split}


@pytest.mark.parametrize(
    "name", ["train_test_tube-0", "test_tube/0", "dev-0", "unseen/0", "test/train-0", "trainval-0"]
)
def test_an_unclear_name_is_refused_until_a_pattern_decides(name):
    with pytest.raises(InvarError, match=r"--data\.train, --data\.val or --data\.test"):
        split_of(f"{name}.tar")
    for split in ("train", "val", "test"):
        assert split_of(f"{name}.tar", **{split: [f"{name[:3]}*"]}) == split
    with pytest.raises(InvarError, match="matches no tar"):
        split_of("a.tar", val=[name])


def test_corpora_that_are_named_apart_keep_their_splits(tmp_path, corpus, tiny):
    for name, count in (("arm_train", 3), ("arm_test", 2), ("val/arm", 1)):
        bare_shards(tmp_path / name, corpus, [count])
    data = open_data([tmp_path / "arm_train", tmp_path / "arm_test"], tiny())
    assert [source.count for source in data.corpora] == [3]
    words = [tmp_path / "arm_train", tmp_path / "val/arm"]
    with pytest.raises(InvarError, match="leaves open"):
        open_data(words, tiny())
    assert [source.count for source in open_data(words, tiny({"data.val": "val/"})).val_splits] == [
        1
    ]


def repack(path, samples):
    """The same pictures under other keys, in another order, and with no masks or records."""
    views = ("rand0.jpg", "clean.jpg")
    files = [(f"{i}.{view}", x.files[view]) for i, x in enumerate(samples) for view in views]
    return write_tar(path, files)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_tar_or_a_pair_in_two_splits_is_refused(tmp_path, corpus, tiny, split):
    samples = list(corpus.samples(split, 5))
    train = repack(tmp_path / "bare/train-0.tar", samples[:3])
    shutil.copy(train, tmp_path / f"bare/{split}-0.tar")
    with pytest.raises(InvarError, match="are the same tar"):
        open_data([train.parent], tiny())
    repack(tmp_path / f"bare/{split}-0.tar", samples[2:])
    with pytest.raises(InvarError, match=r"have 1 pair\(s\) in common"):
        open_data([train.parent], tiny())
    with pytest.raises(InvarError, match=rf"{split}-000000\.tar, which is held out, have 3 pair"):
        open_data([corpus.folder, train], tiny())


def test_a_probe_on_the_encoders_own_training_pairs_is_refused(
    tmp_path, corpus, encoder_path, tiny
):
    models = load_model_pair(str(encoder_path))
    with pytest.raises(InvarError, match="was trained on pairs in the train split"):
        patch_matching(*models, corpus, "train")
    with pytest.raises(InvarError, match="was trained on pairs in the train split"):
        SegmentationProbe(corpus, "train", 32).measure(models.encoder, lambda count: None)

    stray = repack(tmp_path / "a.tar", corpus.samples("test", 1))
    pretrain(tiny(ONE_STEP | {"backbone": str(encoder_path)}), [stray], tmp_path / "run")
    export(tmp_path / "run", tmp_path / "encoder")
    model = load_model_pair(str(tmp_path / "encoder")).encoder
    model.check_held_out(corpus, "val", corpus.samples("val", 8))
    for split in ("train", "test"):  # The first is inherited from its backbone.
        with pytest.raises(InvarError, match=f"in the {split} split"):
            patch_matching(model, model, corpus, split)


def bitmap(color):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 32), color).save(buffer, "BMP")
    return buffer.getvalue()


@pytest.mark.parametrize("field", ["anchor.frames", "views.compositing.photos"])
def test_pictures_count_by_their_content(tmp_path, corpus, tiny, field, capsys):
    picture = tmp_path / "pictures/a.bmp"
    picture.parent.mkdir()
    picture.write_bytes(bitmap("red"))
    Image.fromarray(np.full((32, 32), 900, np.uint16)).save(picture.with_name("b.png"))
    picture.with_name("clip.mov").touch()
    config = tiny(ONE_STEP | {field: str(picture.parent)})
    run = tmp_path / "run"
    pretrain(config, [corpus.folder], run)
    printed = " ".join(capsys.readouterr().err.split())
    assert "left out 1 depth map(s), such as b.png" in printed
    assert "1 .mov" in printed

    export(run, tmp_path / "encoder")
    models = load_model_pair(str(tmp_path / "encoder"))
    models.check_not_trained_on([picture.with_name("b.png")], "these")
    with pytest.raises(InvarError, match=r"was trained on .*copy\.bmp"):
        models.check_not_trained_on([shutil.copy(picture, tmp_path / "copy.bmp")], "these")

    for index in range(24):
        write_image(tmp_path / f"real/{index}.png", Image.new("RGB", (32, 32), (0, 9 * index, 0)))
    shutil.copy(picture, tmp_path / "real/24.bmp")
    probe = "eval", "retention", "--encoder", tmp_path / "encoder", "--real", tmp_path / "real"
    assert "was trained on" in cli_refuses(*probe)
    assert sha256(picture)[:16] in models.encoder.real_episodes  # as a twin hashes its frames

    record = read_json(run / "run.json")  # Make it as earlier versions stored it.
    pictures = record["corpus"]["real_frames"] or record["corpus"]["photos"]
    assert pictures["pairs"] == 1
    del record["corpus"]["trained_on"], pictures["content"]
    write_json(run / "run.json", record)
    pretrain(config, [corpus.folder], run)

    opened = RealFrames.open(str(picture.parent), 32, field)
    before = picture.stat()
    picture.write_bytes(bitmap("blue"))
    os.utime(picture, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InvarError, match="the content of the"):
        pretrain(config, [corpus.folder], run)
    with pytest.raises(InvarError, match="has changed since"):
        opened.read(0)


def test_real_pairs_are_refused_without_the_manifest_that_names_their_frames(tmp_path, tiny):
    files = [("0.clean.png", b"a"), ("0.rand0.png", b"b"), ("0.json", b'{"twin": "desk"}')]
    with pytest.raises(InvarError, match="holds real pairs"):
        open_data([write_tar(tmp_path / "a.tar", files)], tiny())
