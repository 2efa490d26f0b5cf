import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from invar import InvarError
from invar._utils.cache import Cache


@pytest.fixture(autouse=True)
def _empty_cache_of_250_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("INVAR_CACHE_GB", "250e-9")


def create(path):
    path.write_bytes(bytes(100))


def fill(cache, keys):
    """Write 100 bytes under each key, dated long ago and in this order."""
    for seconds, key in enumerate(keys):
        cache.write(key, bytes(100))
        os.utime(cache.path(key), (seconds, seconds))


def held(cache, keys):
    return "".join(key for key in keys if cache.path(key).exists())


def test_an_entry_is_found_by_its_kind_and_key_alone():
    Cache("features").write("../é", b"content")
    assert Cache("features").read("../é") == b"content"
    assert Cache("features").read("../é".encode()) == b"content"
    assert Cache("features").read("other") is None
    assert Cache("shards").read("../é") is None
    assert list(Cache("features").folder.iterdir()) == [Cache("features").path("../é")]


def test_the_folder_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Cache("features").folder == tmp_path / "cache/features"
    monkeypatch.delenv("INVAR_CACHE")
    assert Cache("features").folder == tmp_path / "xdg/invar/features"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert Cache("features").folder == tmp_path / ".cache/invar/features"


def test_the_least_recently_used_entry_is_evicted():
    cache = Cache("features")
    fill(cache, "ab")
    cache.read("a")
    cache.write("c", bytes(100))
    assert held(cache, "abc") == "ac"


def test_files_are_evicted_too_but_never_the_one_just_made():
    cache = Cache("shards")
    fill(cache, "ab")
    cache.file("a", pytest.fail)
    assert cache.file("c", lambda path: path.write_bytes(bytes(140))).exists()
    assert cache.file("d", lambda path: path.write_bytes(bytes(1000))).exists()
    assert held(cache, "abcd") == "acd"


def test_a_limit_of_zero_stops_only_a_cache_that_evicts(monkeypatch):
    monkeypatch.setenv("INVAR_CACHE_GB", "0")
    Cache("features").write("a", b"content")
    assert not Cache("features").folder.exists()
    permanent = Cache("indexes", evict=False)
    fill(permanent, "abc")
    assert held(permanent, "abc") == "abc"


def test_a_limit_that_is_not_a_number_is_explained(monkeypatch):
    monkeypatch.setenv("INVAR_CACHE_GB", "plenty")
    with pytest.raises(InvarError, match="INVAR_CACHE_GB is not a number"):
        Cache("features")


def test_work_goes_on_with_one_warning_if_the_disk_refuses(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file in the way")
    cache = Cache("features")
    for key in "ab":
        cache.write(key, b"content")
        assert cache.read(key) is None
    assert capsys.readouterr().err.count("Set INVAR_CACHE") == 1


def test_a_failed_creation_leaves_no_entry_and_can_be_repeated():
    def fail(path):
        path.write_bytes(b"half")
        raise ConnectionError

    cache = Cache("shards")
    with pytest.raises(ConnectionError):
        cache.file("a", fail)
    assert not [path for path in cache.folder.iterdir() if path.is_file()]
    assert cache.file("a", create).read_bytes() == bytes(100)


def test_one_writer_creates_a_file_while_others_wait_or_return():
    started = threading.Event()
    may_finish = threading.Event()

    def create_slowly(path):
        create(path)
        started.set()
        assert may_finish.wait(60)

    with ThreadPoolExecutor(2) as pool:
        writer = pool.submit(Cache("shards").file, "a", create_slowly)
        try:
            assert started.wait(60)
            waiter = pool.submit(Cache("shards").file, "a", pytest.fail)
            assert not Cache("shards").file("a", pytest.fail, wait=False).exists()
        finally:
            may_finish.set()
        assert waiter.result().read_bytes() == bytes(100)
        assert writer.result() == waiter.result()


def test_an_entry_with_zeros_inside_counts_as_absent():
    cache = Cache("features")
    cache.write("a", b"some content")
    cache.path("a").write_bytes(cache.path("a").read_bytes().replace(b"me", bytes(2)))
    assert cache.read("a") is None
