"""Shards as other simulators write them, and as servers hold them."""

import io
import random
import tarfile
import time

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from invar import InvarError
from invar._utils.cache import Cache
from invar.data.shards import CorruptDataError
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.loader.config import DataConfig
from invar.pretrain.loader.parts import ScannedShard
from invar.pretrain.loader.sources import open_data
from invar.pretrain.logger import read_metrics
from tests.helpers import TINY, run_cli
from tests.pretrain.tools import Quiet, bare_shards, batches_of, keys_of, serving, write_tar


def png(mode, value, size=(40, 30)):
    buffer = io.BytesIO()
    Image.new(mode, size, value).save(buffer, "PNG")
    return buffer.getvalue()


def test_shards_from_webdatasets_own_writer_train_and_export(tmp_path, corpus, tiny):
    with webdataset.ShardWriter(str(tmp_path / "pairs-%03d.tar"), maxcount=5, verbose=0) as writer:
        for sample in corpus.samples("train", 12):
            views = {"clean.png": sample.clean(), "rand0.jpg": sample.randomized()}
            writer.write({"__key__": sample.key, **views})
    pattern = tmp_path / "pairs-{000..002}.tar"
    run = tmp_path / "run"
    output = run_cli("pretrain", "--config", TINY, "--data", pattern, "--steps", 2, "--out", run)
    assert "on 12 pairs" in output
    assert "Nothing is validated" in output
    assert len(read_metrics(run)) == 2
    export(run, tmp_path / "encoder")


def test_a_folder_a_pattern_a_glob_and_a_list_name_the_same_stream(tmp_path, corpus, tiny):
    folder = tmp_path / "my shards [é]"
    keys = bare_shards(folder, corpus, [3, 5, 4])
    expected = keys_of(tiny(), folder, steps=3)
    assert sorted(expected) == sorted(keys)
    for data in ([folder / "shard-{000..002}.tar"], [folder / "*.tar"], sorted(folder.iterdir())):
        assert keys_of(tiny(), *data, steps=3) == expected


def test_tars_as_people_make_them(tmp_path, tiny):
    keys = [f"./épisode 1.v2/{'long' * 30}.{index}.5" for index in range(4)]
    files = [(f"{key}.CLEAN.PNG", png("I;16", 90 * 257)) for key in keys]
    files += [(f"{key}.rand0.png", png("RGBA", (1, 2, 3, 9), (80, 60))) for key in keys]
    files += [("._a.clean.jpg", b"Finder"), ("notes.txt", b""), ("meta.json", b"[]")]
    files += [(f"{keys[0]}.json", b"not JSON"), (f"{keys[1]}.json", b'{"mask_ids": 3}')]
    random.Random(0).shuffle(files)
    batch = batches_of(tiny(), write_tar(tmp_path / "all.TAR.GZ", files, "w:gz"))[0]
    assert (sorted(batch.keys), batch.corrupt) == (keys, [])
    assert (batch.teacher == 90).all()
    assert {tuple(frame[0, 0].tolist()) for frame in batch.student} <= {(1, 2, 3), (90, 90, 90)}


def test_held_out_shards_are_never_trained_on(tmp_path, corpus, tiny):
    assert keys_of(tiny(), corpus.folder / "*.tar", steps=8) == keys_of(
        tiny(), corpus.folder, steps=8
    )
    keys = {name: bare_shards(tmp_path / name, corpus, [8]) for name in ("testbed", "val", "test")}
    assert set(keys_of(tiny(), tmp_path, steps=6)) == set(keys["testbed"])
    pretrain(tiny({"steps": 1}), [tmp_path], tmp_path / "run")
    (row,) = read_metrics(tmp_path / "run")
    assert 0 < row["val/patch_matching"] < 1  # with no masks and no actions
    assert "val/action_probe" not in row


def test_held_out_shards_are_found_at_any_depth_and_may_be_named_apart(tmp_path, corpus, tiny):
    root = tmp_path / "test" / "data"  # above the corpus, a name means nothing
    for split, count in (("train", 3), ("val", 5), ("test", 7)):
        bare_shards(root / split / "aloha", corpus, [count])
    (root / "train/aloha/sim-val-0.tar").write_bytes(
        (root / "val/aloha/shard-000.tar").read_bytes()
    )
    for words, held_out in (([root], 10), ([root / "*/*/*.tar"], 10), ([root / "{val,train}"], 10)):
        data = open_data(words, tiny({"data.weights": "1"}))
        assert [source.count for source in data.corpora] == [3]
        assert sum(source.count for source in data.val_splits) == held_out
    assert "2 shard(s) are for validation and 1 for testing" in open_data([root], tiny()).notes[0]


def test_no_pair_is_lost_to_a_repeated_key_a_link_or_its_numbering(tmp_path, tiny):
    files = [(f"{i % 2}.{view}.png", png("L", i)) for i in range(6) for view in ("clean", "rand1")]
    write_tar(tmp_path / "elsewhere/a.tar", files)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    batch = batches_of(tiny({"batch_size": 6}), tmp_path / "data")[0]
    assert sorted(batch.teacher[:, 0, 0, 0].tolist()) == list(range(6))
    assert torch.equal(batch.teacher, batch.student)


def test_nothing_is_taken_from_a_compressed_shard_that_fails_its_checksum(tmp_path):
    files = [(f"{i}.{view}.png", png("L", i)) for i in range(400) for view in ("clean", "rand0")]
    path = write_tar(tmp_path / "a.tgz", files, "w:gz")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    assert 100 < ScannedShard.scan(str(path), DataConfig()).count < 400
    path.write_bytes(content[:-8] + bytes(4) + content[-4:])
    assert ScannedShard.scan(str(path), DataConfig()).count == 0


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("{tmp}/nothing", "does not exist"),
        ("{tmp}/none-{{0..3}}.tar", "No file matches"),
        ("{tmp}/a-{{0..3.tar", "do not pair up"),
        ("{tmp}/a-{{0..99999999999}}.tar", "over 200000 shards"),
        ("{tmp}/single.tar", "names like '0.jpg'. A pair is KEY.clean.jpg"),
        ("{tmp}/text.tar", "or not a tar"),
        ("{tmp}/test-0.tar", "val or test in their names"),
        ("{tmp}/notes.txt", "is not a shard"),
        ("pipe:cat a.tar", "not 'pipe:'"),
        ("ftp://127.0.0.1/a.tar", "not 'ftp:'"),
    ],
)
def test_what_is_not_a_corpus_is_refused(tmp_path, tiny, word, message):
    write_tar(tmp_path / "single.tar", [("0.jpg", b"")])
    for name in ("text.tar", "test-0.tar", "notes.txt"):
        (tmp_path / name).write_text("hello")
    with pytest.raises(InvarError, match=message):
        open_data([word.format(tmp=tmp_path)], tiny())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 8 * 1024), st.binary(max_size=8), st.booleans())
def test_a_cut_or_scribbled_tar_gives_true_pairs_or_damage(tmp_path_factory, at, scribble, cut):
    files = [(f"{i}.{view}.png", png("L", i)) for i in range(4) for view in ("clean", "rand0")]
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", files)
    content = path.read_bytes()
    path.write_bytes(content[:at] + (b"" if cut else scribble + content[at + len(scribble) :]))
    shard = ScannedShard.scan(str(path), DataConfig())
    assert shard.damage or (shard.count == 4 and not cut)
    for number in range(shard.count):
        sample = shard.read(number)
        try:
            assert (np.asarray(sample.clean()) == int(sample.key)).all()
        except CorruptDataError:
            assert not cut


def test_a_corpus_on_a_server_gives_the_same_batches_and_is_fetched_once(corpus, tiny):
    local = batches_of(tiny(), corpus.folder)
    with serving(corpus.folder.parent) as (url, asked):
        url = f"{url}/{corpus.folder.name}?signature=secret"
        remote = batches_of(tiny(), url)
        for step in range(16):
            assert torch.equal(remote[step].student, local[step].student)
        described = open_data([url], tiny()).describe()
    assert described["fingerprint"] == open_data([corpus.folder], tiny()).describe()["fingerprint"]
    assert "secret" not in str(described)
    assert all(path.endswith("?signature=secret") for path in asked)
    assert sum("train-000001.tar" in path for path in asked) == 1


@pytest.mark.slow
def test_a_pattern_of_urls_trains_through_workers(tmp_path, corpus, tiny):
    bare_shards(tmp_path / "a", corpus, [5, 7])
    with serving(tmp_path) as (url, _):
        pretrain(tiny({"workers": 2}), [f"{url}/a/shard-{{000..001}}.tar"], tmp_path / "remote")
    pretrain(tiny(), [tmp_path / "a"], tmp_path / "local")
    remote, local = (
        [row["loss"] for row in read_metrics(tmp_path / n)] for n in ("remote", "local")
    )
    assert remote == local


def test_a_download_that_breaks_is_tried_again(corpus, tiny):
    class Flaky(Quiet):
        def copyfile(self, source, output):
            is_first = self.server.paths.count(self.path) == 1
            output.write(source.read(100 if is_first else -1))

        def do_GET(self):
            if self.server.paths.count(self.path) == 1:
                return self.send_response(503), self.end_headers()
            return super().do_GET()

    with serving(corpus.folder, Flaky) as (url, _):
        batch = batches_of(tiny(), f"{url}/train-{{000000..000003}}.tar")[0]
    assert (batch.keys, batch.corrupt) == (keys_of(tiny(), corpus.folder, steps=1), [])


def test_a_server_that_is_down_stops_the_run_and_is_not_damage(corpus, tiny):
    with serving(corpus.folder) as (url, _):
        batches = batches_of(tiny(), url)
        with pytest.raises(InvarError, match=r"no readable manifest\.json"):
            batches_of(tiny(), f"{url}/elsewhere")
    assert "cannot be fetched" in str(batches[0])
    with pytest.raises(InvarError, match="cannot be fetched"):  # A corrupt sample is returned.
        batches.stream.read_at(0, 0, 0, lambda sample: sample)


def test_the_cache_stays_within_its_size_and_the_next_shards_come_early(
    tmp_path, corpus, tiny, monkeypatch
):
    keys = bare_shards(tmp_path, corpus, [2] * 12)
    largest = max(path.stat().st_size for path in tmp_path.iterdir())
    for module in ("sampler", "sources"):
        monkeypatch.setattr(f"invar.pretrain.loader.{module}.SHARDS_PER_WINDOW", 1)
    with serving(tmp_path) as (url, _):
        url += "/shard-{000..011}.tar"
        monkeypatch.setenv("INVAR_CACHE_GB", str(4 * largest / 1e9))
        batches = batches_of(tiny({"batch_size": 1}), url)
        assert sorted(batches[step].keys[0] for step in range(24)) == sorted(keys)
        cached = [path for path in Cache("shards").folder.iterdir() if path.is_file()]
        assert sum(path.stat().st_size for path in cached) <= 6 * largest

        batches = batches_of(tiny({"batch_size": 1}), url)
        batches[8]
        part = batches.stream.sources[0].parts[batches.stream.orders[0][10][0]]
        early = Cache("shards").path(part.file.key)
        deadline = time.time() + 20
        while not early.exists() and time.time() < deadline:
            time.sleep(0.01)
        assert tarfile.is_tarfile(early)

        monkeypatch.setenv("INVAR_CACHE_GB", str(2 * largest / 1e9))
        with pytest.raises(InvarError, match="Set INVAR_CACHE_GB"):
            batches_of(tiny(), url)
