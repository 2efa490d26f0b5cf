"""`make gpu-check` in its CPU form, and how it keeps one part's failure from the rest."""

import gzip
import json
import math
import subprocess
import sys

import psutil
import pytest

from tests.helpers import BIN, ROOT

# A check whose parts go wrong in each way, and then one that works.
FAULTY = """
import os, subprocess, sys, time
import gpu_check, gpu_parts
from gpu_parts import Part

def raises(setup):
    raise ValueError("a | b\\nand more")

def crashes(setup):
    os.kill(os.getpid(), 9)

def hangs(setup):
    rank = subprocess.Popen(["sleep", "600"], start_new_session=True)
    (setup.out / "pid").write_text(str(rank.pid))
    time.sleep(600)

def works(setup):
    return {"on_gpu": setup.on_gpu}

if __name__ == "__main__":
    gpu_check.PRELOADED.clear()
    gpu_parts.PARTS.clear()
    for part, share_s in ((hangs, 1.5), (raises, 20), (crashes, 20), (works, 18.5)):
        gpu_parts.PARTS[part.__name__] = Part(part, share_s, "on a GPU: {on_gpu}")
    gpu_check.main()
"""


def read(out):
    return json.loads((out / "gpu-check.json").read_text()), (out / "gpu-check.md").read_text()


@pytest.mark.slow
def test_the_cpu_form_runs_every_part(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")  # pretrain/test_compile.py pays for Inductor.
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path / "absent"))
    command = ["make", "gpu-check", f"BIN={BIN}", f"ARGS=--out '{tmp_path}' --minutes 30"]
    check = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr
    result, table = read(tmp_path)
    assert (result["format_version"], result["form"], result["finished"]) == (1, "cpu", True)
    parts = result["parts"]
    assert parts.pop("cuda-tests")["status"] == "skipped"
    assert {part["status"] for part in parts.values()} == {"passed"}
    stacks = ("", "-stock", "-stock-compiled")
    steps = [f"{recipe}{stack}" for recipe in ("default", "paper") for stack in stacks]
    timings = dict.fromkeys([*steps, "render-one", "render-all"], "pairs_per_s")
    timings |= {"latency": "ms_480x640", "policy-epoch": "epoch_s", "rollout": "steps_per_s"}
    for name, key in timings.items():
        assert 0 < parts[name]["figures"][key] < math.inf, name
        assert f"| `{name}` | passed |" in table
    assert [parts[name]["figures"]["workers"] for name in ("render-one", "render-all")] == [1, 2]
    assert all(parts[name]["figures"]["rendered_data"] for name in steps)
    ours, stock = (parts[name]["figures"]["pairs_per_s"] for name in ("paper", "paper-stock"))
    assert f"{ours / stock:.2f} times stock" in table
    events = json.loads(gzip.decompress((tmp_path / "profile.json.gz").read_bytes()))["traceEvents"]
    assert sum(event["name"] == "Optimizer.step#AdamW.step" for event in events) == 1


@pytest.mark.slow
def test_a_part_that_hangs_raises_or_crashes_does_not_stop_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"), prepend=":")
    (tmp_path / "faulty.py").write_text(FAULTY)
    command = [sys.executable, tmp_path / "faulty.py", "--out", tmp_path, "--minutes", "1"]
    check = subprocess.run(command, capture_output=True, text=True)
    assert (check.returncode, check.stderr.split(".")[0]) == (1, "Failed: hangs, raises, crashes")
    result, table = read(tmp_path)
    assert result["form"] == "gpu"
    for cell in ("stopped after 3 s", r"ValueError: a \| b.", "code -9", "on a GPU: True"):
        assert cell in table
    assert "and more" in (tmp_path / "logs/raises.txt").read_text()
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert subprocess.run([*command[:-1], "0"], capture_output=True).returncode == 1
    assert read(tmp_path)[1].count("No time was left") == 4


def test_a_broken_opengl_does_not_stop_the_cuda_tests(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "broken")
    monkeypatch.setenv("INVAR_REQUIRE_CUDA", "1")
    subprocess.run([sys.executable, "-c", "import tests.conftest"], cwd=ROOT, check=True)
