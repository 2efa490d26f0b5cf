import os
import runpy
import shutil
import signal
from contextlib import suppress

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from invar.errors import InvarError
from invar.sim.render.gl import find_backend
from tests.helpers import ROOT, TINY, invar

STARTUP = ROOT / "tests/startup/sitecustomize.py"

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(STARTUP.parent), os.environ.get("PYTHONPATH")])
)
runpy.run_path(str(STARTUP))
# Each worker of pytest has one core, so Mesa's threads would only compete.
os.environ.setdefault("LP_NUM_THREADS", "0")

# These tests use torch and MuJoCo in one process, where triton must load before Mesa does.
with suppress(ImportError):
    import triton  # noqa: F401
try:
    find_backend().activate()
except InvarError:
    if not os.environ.get("INVAR_REQUIRE_CUDA"):  # The CUDA tests render nothing.
        raise

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            (pytest.fail if os.environ.get("INVAR_REQUIRE_CUDA") else pytest.skip)(
                "needs an NVIDIA GPU"
            )


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    """The temporary folder of this test run, which all of its workers see."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _own_cache(shared_root):
    """Nothing that an earlier run cached may stand in for the code under test."""
    os.environ["INVAR_CACHE"] = str(shared_root / "cache")


@pytest.fixture(scope="session")
def shared(shared_root):
    """`shared(name, build)` is a folder that one worker has filled by calling `build(folder)`."""

    def build_once(name, build):
        folder = shared_root / "shared" / name
        folder.parent.mkdir(parents=True, exist_ok=True)
        built = folder.with_name(f"{folder.name}.built")
        with FileLock(built.with_suffix(".lock")):
            if not built.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                built.touch()
        return folder

    return build_once


@pytest.fixture(scope="session")
def corpus_path(shared):
    def render(path):
        invar("render", "--config", TINY, "--out", path, "--workers", 2)

    return shared("my corpus é", render)


@pytest.fixture(scope="session")
def corpus(corpus_path):
    from invar.data.shards import Corpus

    return Corpus.open(corpus_path)


@pytest.fixture(scope="session")
def tiny():
    """Makes the tiny recipe's training config, with overrides."""
    from invar.config import load
    from invar.pretrain.config import PretrainConfig

    return lambda overrides=None: load(PretrainConfig, "pretrain", str(TINY), overrides)


@pytest.fixture(scope="session")
def run_path(shared, corpus_path, tiny):
    from invar.pretrain.launch import pretrain

    return shared("trained/run", lambda path: pretrain(tiny(), [corpus_path], path))


@pytest.fixture(scope="session")
def encoder_path(shared, run_path):
    from invar.pretrain.export import export

    return shared("trained/encoder", lambda path: export(run_path, path))


@pytest.fixture
def user_scene(tmp_path):
    """A scene in the form that people keep them: an include, a mesh in a folder, a camera."""
    folder = tmp_path / "my scène"
    (folder / "meshes").mkdir(parents=True)
    (folder / "meshes" / "wedge.obj").write_text(
        "v 0 0 0\nv .2 0 0\nv 0 .2 0\nv 0 0 .2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    (folder / "arm.xml").write_text(
        """<mujoco><worldbody><body name="mount" pos="0 0 .05"><geom type="box" size=".06 .06 .04"/>
        <body name="link" pos="0 0 .12"><joint name="swing" axis="0 1 0" range="-60 60"/>
        <geom type="capsule" fromto="0 0 0 0 0 .3" size=".05" rgba="1 0 0 1"/></body></body>
        </worldbody><actuator><position joint="swing"/></actuator></mujoco>"""
    )
    (folder / "scene.xml").write_text(
        """<mujoco model="bench"><compiler meshdir="meshes"/><include file="arm.xml"/>
        <asset><mesh file="wedge.obj"/></asset><worldbody><light pos="0 0 2"/>
        <geom name="ground" type="plane" size="1 1 .1"/>
        <camera name="side" pos="0 -.9 .4" xyaxes="1 0 0 0 .25 1"/>
        <camera name="ceiling" pos="0 0 3" xyaxes="1 0 0 0 -1 0"/>
        <body name="wedge" pos=".15 -.2 .001"><freejoint/><geom type="mesh" mesh="wedge"/></body>
        </worldbody></mujoco>"""
    )
    return folder / "scene.xml"


@pytest.fixture(scope="session")
def twin_path(shared):
    """A twin whose real frames have a cluttered floor that its scene lacks."""
    from tests.eval.sysid.pose import rig
    from tests.eval.transfer.tools import write_twin

    def write(folder):
        states = rig.motion(2 * np.arange(24))
        write_twin(folder / "<my> rig", states, rig.film(states, ["side"])[:, 0])

    return shared("twins", write) / "<my> rig"
