import json
import os
import random
import shutil
import signal
import time

import psutil
import pytest
import torch

from invar import InvarError
from invar.encoder.loading import load_backbone
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import TINY, wait_for
from tests.pretrain.processes import run_as_command, start_forked
from tests.pretrain.tools import EVERYTHING, final_state, flags, job, launch, launch_jobs

TIMINGS = ("pairs_per_s", "flop_utilisation", "data_wait")
LONG = EVERYTHING | {"steps": 24, "checkpoint_every": 1000, "stop_on_collapse": False}


def assert_identical(run, unbroken):
    torch.testing.assert_close(final_state(run), final_state(unbroken), atol=0, rtol=0)
    rows = [
        [row | dict.fromkeys(TIMINGS) for row in read_metrics(path)] for path in (run, unbroken)
    ]
    assert rows[0] == rows[1]


def wait_until(condition, process, timeout_s=200):
    """Poll quickly, until the condition holds, the forked process ends, or the time is up."""
    deadline = time.monotonic() + timeout_s
    while not condition() and process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.002)


def has_logged(run, lines):
    return lambda: len(read_metrics(run)) >= lines


@pytest.mark.slow
def test_kills_at_any_moment_change_nothing(tmp_path, corpus, tiny, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    config = tiny(LONG | {"checkpoint_every": 1, "validation.every": 7})

    def begin(run):
        return start_forked(pretrain, config, [corpus.folder], run)

    def a_save_is_under_way():
        return any(broken.glob("checkpoints/.*/*.safetensors"))

    broken = tmp_path / "broken"
    rng = random.Random(0)
    cut_saves = 0
    for moment in ("starting", "stepping", "saving") * 3:
        logged = len(read_metrics(broken))
        process = begin(broken)
        if moment != "starting":
            wait_until(has_logged(broken, logged + 1), process)
        if moment == "saving":
            while not a_save_is_under_way() and process.is_alive():
                pass
        else:
            delay_s = rng.uniform(0, 0.5 if moment == "starting" else 0.15)
            wait_until(has_logged(broken, logged + 2), process, delay_s)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        cut_saves += a_save_is_under_way()
    assert cut_saves
    for run in (broken, tmp_path / "unbroken"):
        process = begin(run)
        process.join()
        assert process.exitcode == 0
    assert_identical(broken, tmp_path / "unbroken")
    kept = [
        {path.name for path in run.glob("checkpoints/*")} for run in (broken, tmp_path / "unbroken")
    ]
    assert kept[0] == kept[1]


@pytest.mark.slow
def test_ctrl_c_sigterm_and_a_dead_loader_save_the_step_that_they_reach(
    tmp_path, corpus, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = tmp_path / "run"
    command = ["pretrain", "--config", TINY, "--data", corpus.folder, "--out", run]
    command += ["--steps", 9999, "--workers", 1]
    saved = 0
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, 1)):
        process = start_forked(run_as_command, command, tmp_path / "output.txt")
        try:
            wait_until(has_logged(run, saved + 3), process)
            if number == signal.SIGKILL:
                psutil.Process(process.pid).children()[-1].kill()
            else:
                os.killpg(process.pid, number)
            process.join(200)
        finally:
            process.kill()
        output = (tmp_path / "output.txt").read_text()
        assert process.exitcode == code, output
        assert "Traceback" not in output
        assert (f"Resuming at step {saved}:" in output) == bool(saved)
        saved = Run.read(run).checkpoints.latest()
        assert saved == len(read_metrics(run))
    assert "A loading process failed" in output


@pytest.mark.slow
def test_two_ranks_save_when_their_launcher_ends_and_resume_exactly(tmp_path, corpus):
    broken = tmp_path / "broken"
    launcher = launch("cpu", 2, "--data", corpus.folder, "--out", broken, *flags(LONG))
    wait_for(has_logged(broken, 2), launcher)
    assert len(psutil.Process(launcher.pid).children()) == 2
    launcher.kill()  # test_slurm.py sends SIGTERM.
    launcher.communicate(timeout=60)  # which ends when the ranks have gone too
    assert Run.read(broken).checkpoints.latest() == len(read_metrics(broken)) < LONG["steps"]
    launch_jobs(
        "cpu", 2, [job(corpus, run, LONG) for run in (broken, tmp_path / "unbroken")], tmp_path
    )
    assert_identical(broken, tmp_path / "unbroken")


@pytest.mark.parametrize("file", ["student.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    tmp_path, corpus, tiny, reference, capsys, file
):
    run = shutil.copytree(reference, tmp_path / "run")
    (run / "checkpoints/step-00000006" / file).write_bytes(b"cut short")
    pretrain(tiny(EVERYTHING), [corpus.folder], run)
    assert "step-00000006, which is damaged" in capsys.readouterr().err
    assert_identical(run, reference)
    for path in run.glob(f"checkpoints/step-*/{file}"):
        path.unlink()
    with pytest.raises(InvarError, match="Every checkpoint"):
        pretrain(tiny(EVERYTHING), [corpus.folder], run)


@pytest.mark.slow
def test_the_best_checkpoint_outlives_pruning_and_is_exported(tmp_path, corpus, tiny):
    # At this rate the features only get worse.
    config = tiny({"steps": 12, "validation.every": 1, "optim.lr": 0.1, "optim.warmup_share": 1})
    run = tmp_path / "run"
    pretrain(config, [corpus.folder], run)
    _, best = max((row["val/patch_matching"], row["step"]) for row in read_metrics(run))
    checkpoints = Run.read(run).checkpoints
    assert checkpoints.steps() == [best, 11, 12]
    for choice, step in (((), best), (("last",), 12), (("11",), 11)):
        export(run, tmp_path / str(step), *choice)
        exported = load_backbone(tmp_path / str(step))
        assert exported.training["steps"] == step
        assert torch.equal(
            exported.vit.norm.bias, checkpoints.load(step)["student"]["vit.norm.bias"]
        )
    with pytest.raises(InvarError, match=f"Choose from: best, last, {best}, 11, 12"):
        export(run, tmp_path / "none", "13")


def test_resuming_takes_a_moved_corpus_but_no_other_settings(copy, run_path, tiny):
    before = (run_path / "metrics.jsonl").read_text()
    pretrain(tiny(), [copy], run_path)
    with pytest.raises(InvarError, match=r"optim\.lr was 0\.001 and is now 0\.01"):
        pretrain(tiny({"optim.lr": 0.01}), [copy], run_path)
    with pytest.raises(InvarError, match="backbone's weights"):
        pretrain(tiny({"backbone": "random:test_vit2"}), [copy], run_path)
    with pytest.raises(InvarError, match=r"data\.share was 1\.0"):
        pretrain(tiny({"data.share": 0.9}), [copy], run_path)
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["shards"][0]["sha256"] = "another"
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InvarError, match="corpus's fingerprint"):
        pretrain(tiny(), [copy], run_path)
    assert (run_path / "metrics.jsonl").read_text() == before
