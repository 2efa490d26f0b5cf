"""A shard's compression is known by its content, and no archive is skipped in silence."""

import gzip
import tarfile

import pytest

from invar import InvarError
from invar.data.shards import compression
from invar.data.shards.opening import read_corpus
from tests.data.shards.tools import shades_of, write_pairs
from tests.helpers import cli_refuses, run_cli

pytestmark = pytest.mark.usefixtures("clock")


def test_a_folder_is_read_whatever_its_names_say_of_their_compression(folder):
    modes = {"0.tar.xz": "xz", "1.tar.bz2": "bz2", "2.TXZ": "xz", "3.tar": "gz", "4.tar.gz": ""}
    for shade, (name, mode) in enumerate(modes.items()):
        write_pairs(folder / name, [shade], f"w:{mode}")
    write_pairs(folder / "holdout-0.tar.xz", [9], "w:xz")
    assert shades_of(folder) == shades_of(folder / "*") == [0, 1, 2, 3, 4]
    assert shades_of(write_pairs(folder / "download.bin", [5], "w:xz")) == [5]


def test_a_tar_whose_first_name_looks_like_a_magic_number_is_plain(folder):
    with tarfile.open(folder / "0.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("BZh91.clean.png"))
    assert compression.detect(folder / "0.tar") == "tar"


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [("1.tar.zst", "28b52ffd", "zstd"), ("1.tar", "04224d18", "lz4"), ("1.tgz", "504b0304", "zip")],
)
def test_a_compression_that_cannot_be_read_is_refused_by_name(web, folder, name, start, kind):
    write_pairs(folder / "0.tar", [0])
    (folder / name).write_bytes(bytes.fromhex(start) + bytes(99))
    for location in (folder, f"{web.url}/{name}"):
        assert f"{name} is compressed with {kind}" in cli_refuses("inspect", location)


def test_an_archive_that_is_left_out_is_named(folder):
    for shade, name in enumerate(("0.tar", "1.tar.part", "2.zip", "0.tar.md5", "0.tar.idx")):
        write_pairs(folder / name, [shade])
    output = " ".join(run_cli("inspect", folder).split())
    assert "2 archive(s), such as" in output
    assert "1 pairs" in output


@pytest.mark.parametrize("mode", ["w:xz", "w:bz2"])
def test_a_compressed_shard_that_is_cut_or_scribbled_is_damaged(folder, mode):
    content = write_pairs(folder / "0.tar", range(100), mode).read_bytes()
    middle = len(content) // 2
    (folder / "0.tar").write_bytes(content[:middle])
    (folder / "1.tar").write_bytes(content[:middle] + bytes(8) + content[middle + 8 :])
    corpus = read_corpus([str(folder)])
    assert len(list(corpus.problems())) == 2
    assert corpus.shards[1].count == 0


def test_a_shard_cannot_unpack_beyond_the_cache(folder, monkeypatch, tmp_path):
    (folder / "0.tgz").write_bytes(gzip.compress(bytes(3_000_000)))
    monkeypatch.setenv("INVAR_CACHE_GB", "0.001")
    with pytest.raises(InvarError, match="unpacks to more than the cache's"):
        shades_of(folder)
    assert [path.name for path in (tmp_path / "cache/shards").iterdir()] == ["locks"]
