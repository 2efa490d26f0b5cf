"""What is refused before the first step. The GPUs are stand-ins, and the compilers are real."""

import pytest
import torch

from invar import InvarError
from invar._utils import gpus
from invar.encoder.loading import choose_device
from invar.pretrain import preflight
from invar.pretrain.distributed.engine import start_engine
from invar.pretrain.launch import pretrain
from tests.helpers import TINY, cli_refuses

SIGNS = [
    {"CUDA_VISIBLE_DEVICES": "0,1"},
    {"CUDA_VISIBLE_DEVICES": "GPU-5ebe9f43"},
    {"SLURM_JOB_GPUS": "0"},
    {"SLURM_GPUS_ON_NODE": "4"},
    {"SLURM_GPUS_PER_NODE": "h100:8"},
]


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def no_cuda(tmp_path, monkeypatch):
    """A machine that shows no sign of a GPU. Its programs and device files are in `tmp_path`."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpus, "DEVICE_FILES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in {name for sign in SIGNS for name in sign} | {"SLURM_STEP_GPUS", "SLURM_GPUS"}:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("sign", SIGNS, ids=str)
def test_a_job_that_was_given_gpus_never_trains_on_cpus(no_cuda, tmp_path, monkeypatch, sign):
    ((name, value),) = sign.items()
    monkeypatch.setenv(name, value)
    out = tmp_path / "out"
    for command in (("pretrain", "--data", "corpus"), ("quickstart",)):
        output = cli_refuses(*command, "--config", TINY, "--out", out)
        assert f"was given a GPU ({name} is {value})" in output
        assert not out.exists()
    with pytest.raises(InvarError, match="was given a GPU"):
        choose_device(None)
    assert choose_device("cpu").type == "cpu"


def test_a_gpu_counts_without_a_scheduler_and_with_a_broken_driver(no_cuda, tmp_path):
    assert not preflight.check_gpus()
    script(tmp_path / "nvidia-smi", "echo 'GPU 0: NVIDIA H100 (UUID: GPU-5ebe9f43)'")
    with pytest.raises(InvarError, match="nvidia-smi lists 1"):
        preflight.check_gpus()
    script(tmp_path / "nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    (tmp_path / "nvidia0").touch()
    with pytest.raises(InvarError, match="nvidia0 exists"):
        preflight.check_gpus()


@pytest.mark.parametrize(
    "choice",
    [
        {"CUDA_VISIBLE_DEVICES": "", "SLURM_JOB_GPUS": "0"},
        {"CUDA_VISIBLE_DEVICES": "NoDevFiles"},
        {"CUDA_VISIBLE_DEVICES": "0", "ACCELERATE_USE_CPU": "True"},
        {"SLURM_GPUS_PER_NODE": "0"},
    ],
    ids=str,
)
def test_the_cpu_can_still_be_chosen(no_cuda, monkeypatch, choice):
    for name, value in choice.items():
        monkeypatch.setenv(name, value)
    assert not preflight.check_gpus()


def test_more_ranks_than_gpus_and_a_gpu_that_runs_nothing_are_refused(tiny, monkeypatch):
    def ones(*_, device):
        raise RuntimeError(f"CUDA error: no kernel image is available for {device}\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setenv("LOCAL_RANK", "1")
    for ranks, message in (("8", "8 ranks .* 2 visible GPU"), ("2", "no kernel image .* cuda:1")):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        with pytest.raises(InvarError, match=message), start_engine(tiny()):
            pass


@pytest.mark.parametrize(("language", "variable"), [("C", "CC"), ("C++", "CXX")])
def test_each_fault_of_a_compiler_is_named(tmp_path, monkeypatch, language, variable):
    assert preflight.compiler_problem(language) is None
    with monkeypatch.context() as patch:
        patch.setenv(variable, str(script(tmp_path / "cc", "echo 'error: no licence' >&2; exit 1")))
        assert "fails (error: no licence)" in preflight.compiler_problem(language)
    with monkeypatch.context() as patch:
        patch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
        assert f"{tmp_path} has no Python.h" in preflight.compiler_problem(language)
    monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"there is no {language} compiler" in preflight.compiler_problem(language)


def test_without_a_compiler_the_default_goes_on_and_a_request_is_refused(
    no_cuda, tmp_path, tiny, capsys
):
    out = tmp_path / "out"
    output = cli_refuses(
        "pretrain", "--config", TINY, "--data", "x", "--out", out, "--compile=true"
    )
    assert "no C++ compiler" in output
    assert "--compile false" in output
    with start_engine(tiny()) as engine:
        engine.compile = engine.compile_student = True  # as on CUDA
        engine.check_compiler()
    assert not engine.compile
    assert not engine.compile_student
    assert "Training is slower" in capsys.readouterr().err


def test_a_failure_inside_inductor_is_one_message(tmp_path, corpus, tiny, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("cannot find -lcuda")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", fail)
    with pytest.raises(InvarError, match=r"torch\.compile failed.*-lcuda.*--compile false"):
        pretrain(tiny({"compile": True}), [corpus.folder], tmp_path)
    torch.compiler.reset()
