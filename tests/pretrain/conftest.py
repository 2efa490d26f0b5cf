import shutil
import threading

import pytest

from invar.pretrain import pretrain
from tests.pretrain.tools import EVERYTHING


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("invar.data.shards.remote.RETRY_WAITS_S", (0, 0))
    yield
    for thread in threading.enumerate():
        if thread.name == "fetch":
            thread.join()


@pytest.fixture(scope="session")
def reference(tmp_path_factory, corpus, tiny):
    """What every engine, and every interrupted run, must arrive at."""
    path = tmp_path_factory.mktemp("one process")
    pretrain(tiny(EVERYTHING), [corpus.folder], path)
    return path


@pytest.fixture
def half_done(tmp_path, reference):
    """The reference as it stood at step 3."""
    path = shutil.copytree(reference, tmp_path / "half")
    shutil.rmtree(path / "checkpoints/step-00000006")
    return path


@pytest.fixture
def copy(tmp_path, corpus):
    return shutil.copytree(corpus.folder, tmp_path / "copy")
