"""Real launches of each engine, beside one process at the same global batch."""

import shutil

import pytest
import torch

from invar import InvarError
from invar.pretrain import pretrain
from invar.pretrain.distributed.engine import Engine
from invar.pretrain.logger import read_metrics
from tests.helpers import finish
from tests.pretrain.tools import EVERYTHING, assert_same_run, final_state, flags, free_port, launch


def engines(run):
    return [(row["engine"], row["ranks"]) for row in read_metrics(run)]


@pytest.mark.parametrize(
    ("config", "ranks", "engine"),
    [
        ("gpu", 1, "single"),
        ("cpu", 2, "ddp"),
        ("ddp", 3, "ddp"),
        ("zero2", 2, "zero2"),
        ("zero3", 2, "zero3"),
    ],
)
def test_each_engine_matches_one_process(tmp_path, corpus, reference, config, ranks, engine):
    arguments = "--data", corpus.folder, "--out", tmp_path, "--accumulation-steps", 2
    output = finish(launch(config, ranks, *arguments, *flags(EVERYTHING)))
    assert output.count(f"{ranks} x cpu ({engine})") == 1
    assert engines(tmp_path) == [(engine, ranks)] * 6
    assert_same_run(tmp_path, reference)
    if ranks > 2 or "zero" in engine:  # test_resume.py has the others
        unbroken = final_state(tmp_path)
        shutil.rmtree(tmp_path / "checkpoints/step-00000006")
        finish(launch(config, ranks, *arguments, *flags(EVERYTHING)))
        torch.testing.assert_close(final_state(tmp_path), unbroken, atol=0, rtol=0)


@pytest.mark.parametrize("config", ["zero2", "zero3"])
def test_zero_trains_the_default_recipes_adapters(tmp_path, corpus, tiny, config):
    changes = EVERYTHING | {"adapters.rank": 2, "steps": 3, "teacher.momentum": 1, "optim.lr": 0.01}
    changes |= {"adapters.blocks": 1, "loss.foreground": "{}", "views.compositing": "{}"}
    pretrain(tiny(changes), [corpus.folder], tmp_path / "one")
    finish(launch(config, 2, "--data", corpus.folder, "--out", tmp_path / "two", *flags(changes)))
    assert engines(tmp_path / "two") == [(config, 2)] * 3
    assert_same_run(tmp_path / "two", tmp_path / "one")
    one, two = (final_state(tmp_path / run)["student"] for run in ("one", "two"))
    torch.testing.assert_close(two, one, atol=1e-3, rtol=0)


def test_two_launchers_on_loopback_match_one_process(tmp_path, corpus, reference):
    port, arguments = free_port(), ("--data", corpus.folder, "--out", tmp_path, *flags(EVERYTHING))
    machines = [
        launch("multi-node", 2, *arguments, options=("--machine_rank", machine), port=port)
        for machine in range(2)
    ]
    for machine in machines:
        finish(machine)
    assert engines(tmp_path) == [("ddp", 2)] * 6
    assert_same_run(tmp_path, reference)


def test_zero_resumes_what_one_process_began(half_done, corpus, reference):
    finish(launch("zero3", 2, "--data", corpus.folder, "--out", half_done, *flags(EVERYTHING)))
    assert engines(half_done) == [("single", 1)] * 3 + [("zero3", 2)] * 3
    assert_same_run(half_done, reference)


@pytest.mark.parametrize("passes", [2, 7])
def test_accumulation_matches_one_pass(tmp_path, corpus, reference, tiny, passes, monkeypatch):
    losses = []
    backward = Engine.backward
    monkeypatch.setattr(Engine, "backward", lambda *call: (losses.append(call), backward(*call)))
    pretrain(tiny(EVERYTHING | {"accumulation_steps": passes}), [corpus.folder], tmp_path)
    assert_same_run(tmp_path, reference)
    assert len(losses) == 6 * passes


def test_what_cannot_work_is_refused(tmp_path, corpus, tiny, monkeypatch):
    with pytest.raises(InvarError, match="too few pairs"):
        pretrain(tiny({"accumulation_steps": 5}), [corpus.folder], tmp_path)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(InvarError, match="does not train under FSDP"):
        pretrain(tiny(), [corpus.folder], tmp_path)
