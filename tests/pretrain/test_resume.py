import json
import multiprocessing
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
from invar.pretrain import export, pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import TINY, finish, start, wait_for
from tests.pretrain.tools import EVERYTHING, NO_GPU, assert_same_run, final_state, flags, launch

TIMINGS = ("pairs_per_s", "flop_utilisation", "data_wait")
LONG = EVERYTHING | {"steps": 40, "checkpoint_every": 1000, "stop_on_collapse": False}


def assert_identical(run, unbroken):
    torch.testing.assert_close(final_state(run), final_state(unbroken), atol=0, rtol=0)
    rows = [
        [row | dict.fromkeys(TIMINGS) for row in read_metrics(path)] for path in (run, unbroken)
    ]
    assert rows[0] == rows[1]


def test_kills_at_any_moment_change_nothing(tmp_path, corpus, tiny, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    processes = multiprocessing.get_context("forkserver")  # so that torch is imported only once
    processes.set_forkserver_preload(["invar.pretrain"])
    config = tiny(LONG | {"checkpoint_every": 1, "validation.every": 7})

    def begin(run):
        process = processes.Process(target=pretrain, args=(config, [corpus.folder], run))
        process.start()
        return process

    def a_save_is_under_way():
        return any(broken.glob("checkpoints/.*/*.safetensors"))

    broken, rng, cut_saves = tmp_path / "broken", random.Random(0), 0
    for attempt in range(9):
        process, logged = begin(broken), len(read_metrics(broken))
        while attempt % 3 and len(read_metrics(broken)) <= logged and process.is_alive():
            time.sleep(0.005)
        while attempt % 3 == 2 and not a_save_is_under_way() and process.is_alive():
            pass
        time.sleep(rng.uniform(0, (0.5, 0.15, 0)[attempt % 3]))  # starting, stepping, saving
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        cut_saves += a_save_is_under_way()
    assert cut_saves
    for run in (broken, tmp_path / "unbroken"):
        (process := begin(run)).join()
        assert process.exitcode == 0
    assert_identical(broken, tmp_path / "unbroken")
    kept = [
        {path.name for path in run.glob("checkpoints/*")} for run in (broken, tmp_path / "unbroken")
    ]
    assert kept[0] == kept[1]


def test_ctrl_c_sigterm_and_a_dead_loader_save_the_step_that_they_reach(tmp_path, corpus):
    saved = 0
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, 1)):
        arguments = "--data", corpus.folder, "--out", tmp_path, "--steps", 9999, "--workers", 1
        process = start("pretrain", "--config", TINY, *arguments, env=NO_GPU)
        wait_for(lambda least=saved + 2: len(read_metrics(tmp_path)) > least, process)
        if number == signal.SIGKILL:
            psutil.Process(process.pid).children()[-1].kill()
        else:
            os.killpg(process.pid, number)
        output = finish(process, code)
        assert "Traceback" not in output
        assert (f"Resuming at step {saved}:" in output) == bool(saved)
        saved = Run.read(tmp_path).checkpoints.latest()
        assert saved == len(read_metrics(tmp_path))
    assert "A loading process failed" in output


def test_two_ranks_save_when_their_launcher_ends_and_resume_exactly(tmp_path, corpus):
    def begin(run):
        return launch("cpu", 2, "--data", corpus.folder, "--out", run, *flags(LONG))

    broken, saved = tmp_path / "broken", 0
    for number in (signal.SIGTERM, signal.SIGKILL):
        launcher = begin(broken)
        wait_for(lambda least=saved + 1: len(read_metrics(broken)) > least, launcher)
        assert len(psutil.Process(launcher.pid).children()) == 2
        launcher.send_signal(number)
        launcher.communicate(timeout=60)  # which ends when the ranks have gone too
        saved = Run.read(broken).checkpoints.latest()
        assert saved == len(read_metrics(broken)) < 40
    finish(begin(broken))
    finish(begin(tmp_path / "unbroken"))
    assert_identical(broken, tmp_path / "unbroken")


def test_a_run_resumes_on_more_ranks_and_then_on_fewer(half_done, corpus, reference, tiny):
    changes = flags(EVERYTHING | {"checkpoint_every": 1})
    finish(launch("cpu", 2, "--data", corpus.folder, "--out", half_done, *changes))
    shutil.rmtree(half_done / "checkpoints/step-00000006")
    pretrain(tiny(EVERYTHING), [corpus.folder], half_done)
    assert [row["ranks"] for row in read_metrics(half_done)] == [1, 1, 1, 2, 2, 1]
    assert_same_run(half_done, reference)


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


def test_the_best_checkpoint_outlives_pruning_and_is_exported(tmp_path, corpus, tiny):
    # At this rate the features only get worse.
    config = tiny({"steps": 12, "validation.every": 1, "optim.lr": 0.1, "optim.warmup_share": 1})
    pretrain(config, [corpus.folder], run := tmp_path / "run")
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
