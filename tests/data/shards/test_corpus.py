import json
import shutil

import numpy as np
import pytest
import webdataset
from PIL import Image

from invar import InvarError
from invar.data.shards import SPLITS, Corpus, CorruptDataError, Sample, write_shard
from invar.data.shards.inspect import verify
from tests.helpers import cli_refuses, run_cli


@pytest.fixture
def copy(tmp_path, corpus):
    return shutil.copytree(corpus.folder, tmp_path / "copy")


def flip_a_byte(path, offset=1500):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def test_the_stock_webdataset_reader_sees_the_same_samples(corpus):
    paths = [str(shard.tar(corpus.folder)) for shard in corpus.shards]
    theirs = list(webdataset.WebDataset(paths, shardshuffle=False))
    ours = [sample for split in SPLITS for sample in corpus.samples(split, 99)]
    assert len(ours) == 48
    for sample, other in zip(ours, theirs, strict=True):
        assert sample.key == other["__key__"]
        assert sample.files == {k: v for k, v in other.items() if not k.startswith("__")}
    assert set(ours[0].files) == {"clean.jpg", "rand0.jpg", "seg.png", "json"}
    assert ours[0].mask().dtype == np.uint16


def test_inspect_passes_a_sound_corpus_and_draws_it(copy):
    assert "48 pairs" in run_cli("inspect", copy)
    assert np.asarray(Image.open(copy / "contact-sheet.png")).std() > 30


def test_a_sample_needs_only_its_two_views(tmp_path, corpus):
    views = [
        Sample(sample.key, {name: sample.files[name] for name in ("clean.jpg", "rand0.jpg")})
        for sample in corpus.samples("train", 3)
    ]
    shard = write_shard(
        tmp_path, "train-000000", "train", views, {"rejected": {}, "cpu_seconds": 1}
    )
    Corpus(tmp_path, {}, {}, 3, [shard]).write_manifest()
    assert "every sample decodes" in run_cli("inspect", tmp_path)


def test_a_sidecar_without_checksums_is_damaged(copy):
    corpus = Corpus.open(copy)
    sidecar = corpus.shards[0].sidecar(copy)
    content = json.loads(sidecar.read_text())
    del content["crc32"]
    sidecar.write_text(json.dumps(content))
    with pytest.raises(CorruptDataError, match=r"train-000000\.json is damaged"):
        corpus.shards[0].read(copy, 0)


@pytest.mark.parametrize("offset", [20, 1500], ids=["in a header", "in an image"])
def test_a_wrong_byte_spoils_its_own_sample_alone(copy, offset):
    shard = Corpus.open(copy).shards[0]
    flip_a_byte(shard.tar(copy), json.loads(shard.sidecar(copy).read_text())["offsets"][1] + offset)
    with pytest.raises(CorruptDataError, match=r"train-000000-00001 in train-000000\.tar"):
        shard.read(copy, 1)
    assert [shard.read(copy, index).key[-1] for index in (0, 2)] == ["0", "2"]


def test_a_lost_manifest_is_named_as_the_cause(copy):
    (copy / "manifest.json").unlink()
    with pytest.raises(InvarError, match="has lost its manifest"):
        Corpus.open(copy)


def test_inspect_exits_1_and_names_the_damaged_shard(copy):
    flip_a_byte(copy / "val-000000.tar")
    assert "val-000000.tar does not match its checksum" in cli_refuses("inspect", copy)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train-000001.tar", lambda path: path.unlink(), "is missing"),
        ("train-000001.json", lambda path: path.unlink(), "is missing"),
        ("train-000001.tar", lambda path: path.write_bytes(path.read_bytes()[:999]), "999 bytes"),
        ("train-000001.json", lambda path: path.write_text("{"), "does not match"),
        (
            "train-000001.json",
            lambda path: path.write_text(path.read_text().replace("[0,", "[512,")),
            "does not match",
        ),
    ],
)
def test_each_kind_of_damage_is_found_once(copy, name, damage, message):
    damage(copy / name)
    (problem,) = verify(Corpus.read(copy)).problems
    assert name in problem
    assert message in problem


def test_a_missing_empty_or_cut_corpus_is_refused_on_opening(tmp_path, copy):
    with pytest.raises(InvarError, match="does not exist"):
        Corpus.open(tmp_path / "none")
    with pytest.raises(InvarError, match=r"has no manifest\.json"):
        Corpus.open(tmp_path)
    (copy / "test-000000.tar").write_bytes(b"")
    with pytest.raises(InvarError, match=r"test-000000\.tar has 0 bytes"):
        Corpus.open(copy)
