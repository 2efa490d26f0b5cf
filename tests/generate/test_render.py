import os
import resource
import shutil
import signal

import numpy as np
import psutil
import pytest

from invar import InvarError
from invar.config import load
from invar.data.shards import SPLITS, Corpus
from invar.generate import RenderConfig, pairs, render, render_corpus
from invar.sim.workers import WorkerPool
from tests.helpers import (
    BIN,
    ROOT,
    TINY,
    cli_refuses,
    finish,
    invar,
    real_data,
    refused,
    run_cli,
    start,
    tars,
    wait_for,
)

# Six shards of few pairs, for the tests that render a whole corpus in real processes.
SMALL = "--config", TINY, "--pairs", 14, "--holdout-limit", 1, "--pairs-per-shard", 3


@pytest.fixture(scope="module")
def small_corpus(shared):
    def build(folder):
        run_cli("render", *SMALL, "--out", folder, "--workers", 2)

    return Corpus.open(shared("small corpus", build))


def tiny(**overrides):
    return load(RenderConfig, "render", str(TINY), overrides)


class InProcessPool(WorkerPool):
    """Runs jobs in this process, for the tests that are not about workers."""

    def start(self, count):
        pass

    def run(self, jobs, advance=None):
        return [job() for job in jobs]

    def __exit__(self, *_):
        pairs.worker_setup.cache_clear()


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(render, "WorkerPool", InProcessPool)


def records(corpus, split):
    return [sample.record for sample in corpus.samples(split, 999)]


def recording(steps):
    swing = np.linspace(-1, 1, steps)[:, None]
    return np.hstack([swing, np.tile([0.15, -0.2, 0.001, 1, 0, 0, 0], (steps, 1))])


def test_splits_share_no_episode_object_or_appearance_family(corpus):
    def families(value):
        if isinstance(value, dict):
            return {value.get("family"), *families(list(value.values()))} - {None}
        return set().union(*map(families, value)) if isinstance(value, list) else set()

    def kinds(record):
        parts = record["mask_ids"].values()
        return {part["name"].rpartition("_")[0] for part in parts if part["role"] == "object"}

    for read in (lambda r: {r["episode"]}, kinds, lambda r: families(r["appearance"])):
        seen = [set().union(*map(read, records(corpus, split))) for split in SPLITS]
        assert min(map(len, seen)) >= 3
        assert len(set.union(*seen)) == sum(map(len, seen))
    assert len({record["camera"]["name"] for record in records(corpus, "train")}) == 5


@pytest.mark.slow
def test_ctrl_c_then_a_kill_then_other_workers_give_the_same_bytes(tmp_path, small_corpus):
    arguments = *SMALL, "--out", tmp_path, "--workers", 1
    process = start("render", *arguments)
    wait_for((tmp_path / "train-000000.json").exists, process)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    assert not list(tmp_path.glob(".*.partial"))
    with pytest.raises(InvarError, match="unfinished"):
        Corpus.open(tmp_path)
    kept = (tmp_path / "train-000000.tar").stat().st_mtime_ns

    process = start("render", *arguments)
    wait_for((tmp_path / ".train-000002.tar.partial").exists, process)
    process.kill()
    finish(process, -signal.SIGKILL)  # It returns only once no worker holds the output open.

    invar(ROOT / "data_gen/render_pairs.py", *arguments[:-2], "--workers", 3, program="python")
    assert tars(tmp_path) == tars(small_corpus.folder)
    assert (tmp_path / "train-000000.tar").stat().st_mtime_ns == kept


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
@pytest.mark.slow
def test_a_worker_that_fails_is_replaced(tmp_path, small_corpus, fault):
    # The timeout must cover a new worker's start, which is slow on a busy machine.
    flags = "--workers", 2, "--worker-timeout", 20
    process = start("render", *SMALL, "--out", tmp_path, *flags)
    wait_for((tmp_path / ".train-000002.tar.partial").exists, process)
    for child in psutil.Process(process.pid).children():
        if "spawn_main" in " ".join(child.cmdline()):
            child.send_signal(fault)
    finish(process)
    assert tars(tmp_path) == tars(small_corpus.folder)


@pytest.mark.slow
def test_a_write_that_finds_no_room_stops_cleanly_and_then_resumes(
    tmp_path, small_corpus, in_process
):
    def limit():  # smaller than a full shard
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = "render", *SMALL, "--out", tmp_path, "--workers", 1
    output = refused(*arguments, preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "run the same command again" in output
    assert not list(tmp_path.glob(".*.partial"))
    run_cli(*arguments)
    assert tars(tmp_path) == tars(small_corpus.folder)


@pytest.mark.slow
def test_the_slurm_scripts_tasks_render_one_corpus_at_the_same_time(tmp_path, small_corpus):
    slurm = {"SLURM_ARRAY_TASK_COUNT": "3", "SLURM_CPUS_PER_TASK": "1"}
    slurm["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def task(index):
        env = slurm | {"SLURM_ARRAY_TASK_ID": str(index)}
        return start(*SMALL, "--out", tmp_path, program=ROOT / "launch/render.slurm", env=env)

    for process in [task(2), task(0)]:
        finish(process)
    assert [shard.name for shard in Corpus.read(tmp_path).shards] == [
        *("train-000000", "train-000001", "val-000000", "test-000000")
    ]
    finish(task(1))
    assert Corpus.open(tmp_path).fingerprint == small_corpus.fingerprint


@pytest.mark.slow
def test_running_again_repairs_damage_and_refuses_other_settings(tmp_path, corpus, in_process):
    copy = shutil.copytree(corpus.folder, tmp_path / "copy")
    (copy / "val-000000.tar").write_bytes(b"damaged")
    with pytest.raises(InvarError, match="seed was 0 and is now 1"):
        render_corpus(tiny(seed=1), copy)
    render_corpus(tiny(), copy)
    assert tars(copy) == tars(corpus.folder)


def test_real_pairs_resume_and_repair_as_rendered_ones_do(tmp_path, twin_path, in_process):
    config = tiny(twin=str(twin_path), pairs=5, pairs_per_shard=2)
    first = render_corpus(config, tmp_path)
    expected = tars(tmp_path)
    kept = (tmp_path / "train-000000.tar").stat().st_mtime_ns
    (tmp_path / "train-000001.tar").write_bytes(b"damaged")
    assert render_corpus(config, tmp_path).fingerprint == first.fingerprint
    assert tars(tmp_path) == expected
    assert (tmp_path / "train-000000.tar").stat().st_mtime_ns == kept
    with pytest.raises(InvarError, match="pairs was 5 and is now 4"):
        render_corpus(tiny(twin=str(twin_path), pairs=4, pairs_per_shard=2), tmp_path)


def test_a_users_scene_is_posed_and_its_blind_camera_is_counted(tmp_path, user_scene, in_process):
    corpus = render_corpus(tiny(mjcf=str(user_scene), pairs=12, width=128, draws=2), tmp_path / "c")
    samples = list(corpus.samples("train", 99))
    roles = {p["name"]: p["role"] for s in samples for p in s.record["mask_ids"].values()}
    assert roles.items() >= {"mount": "robot", "link": "robot", "wedge": "object"}.items()
    assert roles["ground"] == "scenery"
    assert {sample.record["camera"]["name"] for sample in samples} == {"side"}
    assert corpus.rejected["empty"] > 0
    assert len({sample.record["state"]["qpos"][0] for sample in samples}) == len(samples)
    assert samples[0].randomized(1).size == (128, 96)
    assert samples[0].files["rand0.jpg"] != samples[0].files["rand1.jpg"]

    user_scene.write_text(user_scene.read_text().replace('size="1 1 .1"', 'size="2 1 .1"'))
    with pytest.raises(InvarError, match="scene was"):
        render_corpus(tiny(mjcf=str(user_scene), pairs=12, width=128, draws=2), tmp_path / "c")


@pytest.mark.parametrize("shape", [(60, 8), (6, 10, 8)], ids=["one-recording", "episodes"])
def test_recorded_states_are_rendered_as_given_and_never_shared_by_splits(
    tmp_path, user_scene, shape, in_process
):
    np.save(tmp_path / "states.npy", recording(60).reshape(shape))
    config = tiny(mjcf=str(user_scene), states=str(tmp_path / "states.npy"), pairs=24)
    corpus = render_corpus(config, tmp_path / "corpus")
    train, val, test = ([r["state"]["qpos"] for r in records(corpus, split)] for split in SPLITS)
    assert all(state in recording(60).tolist() for state in train + val + test)
    assert max(train) < min(val) <= max(val) < min(test)


@pytest.mark.slow
def test_aloha_renders_from_its_own_cameras(tmp_path, in_process):
    scene = real_data("MENAGERIE_ROOT", "aloha/scene.xml")
    corpus = render_corpus(tiny(mjcf=str(scene), pairs=8), tmp_path)
    parts = {p["name"]: p["role"] for r in records(corpus, "train") for p in r["mask_ids"].values()}
    assert parts["left/gripper_base"] == parts["right/base_link"] == "robot"
    for record in records(corpus, "train"):
        qpos = record["state"]["qpos"]
        assert qpos[6] == pytest.approx(qpos[7])  # the fingers move together


@pytest.mark.parametrize(
    ("old", "new", "flags", "message"),
    [
        ("</worldbody>", "", {}, "MuJoCo cannot load"),
        ('file="wedge.obj"', 'name="wedge" file="gone.obj"', {}, "gone.obj"),
        ("arm.xml", "gone.xml", {}, "gone.xml"),
        ("", "", {"cameras": "[sied]"}, "Did you mean 'side'"),
        ("", "", {"cameras": "[ceiling]"}, "mostly 'empty'"),
        ("", "", {"protect": "[wegde]"}, "Did you mean 'wedge'"),
        ("", "", {"fixed": "[light]"}, "Did you mean 'lights'"),
        ("", "", {"states": recording(9)[:, :5]}, "5 wide"),
        ("", "", {"states": recording(9) * [57, *[1] * 7]}, "radians"),
        ("", "", {"states": recording(9) * 0}, "quaternion"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    tmp_path, user_scene, in_process, old, new, flags, message
):
    user_scene.write_text(user_scene.read_text().replace(old, new))
    if "states" in flags:
        np.save(tmp_path / "states.npy", flags["states"])
        flags = {"states": str(tmp_path / "states.npy")}
    with pytest.raises(InvarError, match=message):
        render_corpus(tiny(mjcf=str(user_scene), **flags), tmp_path / "corpus")
    assert not (tmp_path / "corpus").exists()


def test_no_opengl_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    output = cli_refuses("render", "--config", TINY, "--out", tmp_path)
    assert "No OpenGL context" in output
    assert "Unset it" in output
