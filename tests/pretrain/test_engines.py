"""Real launches of each engine, beside one process at the same global batch."""

import shutil
import signal

import pytest
import torch

from invar import InvarError
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.launch import pretrain
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from invar.pretrain.signals import launcher_notes
from tests.helpers import TINY, finish
from tests.pretrain.tools import (
    EVERYTHING,
    assert_same_run,
    final_state,
    flags,
    job,
    launch,
    launch_jobs,
)

ACCUMULATING = EVERYTHING | {"accumulation_steps": 2}
ADAPTERS = EVERYTHING | {
    "steps": 3,
    "teacher.momentum": 1,
    "optim.lr": 0.01,
    "adapters.rank": 2,
    "adapters.blocks": 1,
    "loss.foreground": "{}",
    "views.compositing": "{}",
}
# A run whose launcher gets SIGTERM in its fourth step, which then lasts for 6 s.
SLOW_STEP = """
import os, signal, sys, time
from invar.cli import main
from invar.pretrain.method import SelfDistillation

def step(self, batch, number, original=SelfDistillation.step):
    if number == 3:
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(6)
    return original(self, batch, number)

SelfDistillation.step = step
main(["pretrain", *sys.argv[1:]])
"""
# For each config in launch/: its ranks, its engine, and the runs that its one launch makes.
LAUNCHES = {
    "cpu": (2, "ddp", ["fresh", "taken over"]),
    "ddp": (3, "ddp", ["fresh", "resumed"]),
    "zero2": (2, "zero2", ["fresh", "resumed", "adapters"]),
    "zero3": (2, "zero3", ["fresh", "resumed", "adapters", "taken over"]),
}


@pytest.fixture(scope="module")
def launched(shared, corpus, reference):
    """`launched(config)` is a folder with the runs of that launch, and its output."""

    def build(config, folder):
        ranks, _, names = LAUNCHES[config]
        runs = {
            "fresh": (ACCUMULATING, None),
            "resumed": (ACCUMULATING, folder / "fresh"),
            "adapters": (ADAPTERS, None),
            "taken over": (EVERYTHING | {"checkpoint_every": 1}, reference),
        }
        jobs = [job(corpus, folder / name, *runs[name]) for name in names]
        (folder / "output.txt").write_text(launch_jobs(config, ranks, jobs, folder))

    return lambda config: shared(f"launched-{config}", lambda folder: build(config, folder))


def engines(run):
    return [(row["engine"], row["ranks"]) for row in read_metrics(run)]


@pytest.mark.slow
def test_a_launch_on_one_device_has_time_to_save_and_matches_one_process(
    tmp_path, corpus, reference, tiny
):
    script = tmp_path / "slow_step.py"
    script.write_text(SLOW_STEP)
    run = tmp_path / "run"
    arguments = "--data", corpus.folder, "--out", run, *flags(ACCUMULATING)
    launcher = launch("gpu", 1, *arguments, script=(script, "--config", TINY))
    output = finish(launcher, 128 + signal.SIGTERM)
    assert output.count("1 x cpu (single)") == 1
    assert "5 s" not in output
    assert Run.read(run).checkpoints.latest() == 4
    pretrain(tiny(ACCUMULATING), [corpus.folder], run)
    assert engines(run) == [("single", 1)] * 6
    assert_same_run(run, reference)


def test_the_launcher_that_allows_5_s_is_pointed_out(monkeypatch):
    assert not launcher_notes()
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "NO")
    assert "launch/gpu.yaml" in launcher_notes()[0]


@pytest.mark.slow
@pytest.mark.parametrize("config", LAUNCHES)
def test_each_engine_matches_one_process(launched, reference, config):
    ranks, engine, runs = LAUNCHES[config]
    output = (launched(config) / "output.txt").read_text()
    assert output.count(f"{ranks} x cpu ({engine})") == len(runs)
    assert engines(launched(config) / "fresh") == [(engine, ranks)] * 6
    assert_same_run(launched(config) / "fresh", reference)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["ddp", "zero2", "zero3"])  # test_resume.py has the others.
def test_each_engine_resumes_exactly(launched, config):
    folder = launched(config)
    assert "Resuming at step 3" in (folder / "output.txt").read_text()
    resumed = final_state(folder / "resumed")
    torch.testing.assert_close(resumed, final_state(folder / "fresh"), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["zero2", "zero3"])
def test_zero_trains_the_default_recipes_adapters(launched, tmp_path, corpus, tiny, config):
    pretrain(tiny(ADAPTERS), [corpus.folder], tmp_path)
    run = launched(config) / "adapters"
    assert engines(run) == [(config, 2)] * 3
    assert_same_run(run, tmp_path)
    student = final_state(run)["student"]
    torch.testing.assert_close(student, final_state(tmp_path)["student"], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_zero_resumes_what_one_process_began(launched, reference):
    run = launched("zero3") / "taken over"
    assert engines(run) == [("single", 1)] * 3 + [("zero3", 2)] * 3
    assert_same_run(run, reference)


@pytest.mark.slow
def test_a_run_resumes_on_more_ranks_and_then_on_fewer(launched, tmp_path, corpus, reference, tiny):
    run = shutil.copytree(launched("cpu") / "taken over", tmp_path / "run")
    shutil.rmtree(run / "checkpoints/step-00000006")
    pretrain(tiny(EVERYTHING), [corpus.folder], run)
    assert [row["ranks"] for row in read_metrics(run)] == [1, 1, 1, 2, 2, 1]
    assert_same_run(run, reference)


@pytest.mark.parametrize("micro_batches", [2, pytest.param(7, marks=pytest.mark.slow)])
def test_accumulation_matches_one_pass(
    tmp_path, corpus, reference, tiny, micro_batches, monkeypatch
):
    losses = []
    backward = Engine.backward
    monkeypatch.setattr(Engine, "backward", lambda *call: (losses.append(call), backward(*call)))
    pretrain(tiny(EVERYTHING | {"accumulation_steps": micro_batches}), [corpus.folder], tmp_path)
    assert_same_run(tmp_path, reference)
    assert len(losses) == 6 * micro_batches


def test_what_cannot_work_is_refused(tmp_path, corpus, tiny, monkeypatch):
    with pytest.raises(InvarError, match="too few pairs"):
        pretrain(tiny({"accumulation_steps": 5}), [corpus.folder], tmp_path)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(InvarError, match="does not train under FSDP"):
        pretrain(tiny(), [corpus.folder], tmp_path)
