import shutil
import threading

import pytest

from invar.pretrain.launch import pretrain
from tests.pretrain.tools import EVERYTHING


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("invar.data.shards.retries.RETRY_WAITS_S", (0, 0))
    yield
    for thread in threading.enumerate():
        if thread.name == "fetch":
            thread.join()


@pytest.fixture(autouse=True)
def _time_one_product_for_the_peak(monkeypatch):
    monkeypatch.setattr("invar.pretrain.throughput.PEAK_TIMING_S", 0)


@pytest.fixture(scope="session")
def reference(shared, corpus, tiny):
    """What every engine, and every interrupted run, must arrive at."""
    return shared("one process", lambda path: pretrain(tiny(EVERYTHING), [corpus.folder], path))


@pytest.fixture
def copy(tmp_path, corpus):
    return shutil.copytree(corpus.folder, tmp_path / "copy")
