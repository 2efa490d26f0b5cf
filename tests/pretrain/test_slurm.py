"""launch/pretrain.slurm, with stand-ins for Slurm's commands and two real nodes on loopback."""

import os
import signal
import socket
from contextlib import suppress

import pytest

from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import BIN, ROOT, TINY, finish, start, wait_for
from tests.pretrain.tools import EVERYTHING, NO_GPU, flags

STAND_INS = {
    "srun": """
        while [[ $1 == --* ]]; do shift; done
        : > "$STATE/tasks"
        gpus=($STEP_GPUS)
        for node in 0 1; do
          SLURM_NODEID=$node SLURM_GPUS_ON_NODE=${gpus[node]} "$@" &
          echo $! >> "$STATE/tasks"
        done
        for task in $(< "$STATE/tasks"); do wait "$task" || code=$?; done
        exit "${code:-0}"
    """,
    "scancel": """
        [[ $* == "--signal=TERM $SLURM_JOB_ID" ]] && kill -TERM $(< "$STATE/tasks")
    """,
    "scontrol": """
        case $1 in
          show) [[ $2 == job ]] && echo "JobId=$3 PreemptTime=$(< "$STATE/preempted")" ||
            printf '127.0.0.1\\nlocalhost\\n' ;;
          *) echo "$@" $(ls "$RUN/checkpoints") >> "$STATE/requests" ;;
        esac
    """,
}
# It takes the place of training where only the script's decisions are tested.
ACCELERATE = """
    trap 'kill $!; [[ $SAVES ]] && mkdir -p "$RUN/checkpoints/step-00000009"; exit 143' TERM
    sleep "$SECONDS_OF_WORK" &
    echo "$@" >> "$STATE/launches"
    wait $!
    exit "${CODE:-0}"
"""


def job_with_a_free_port():
    """The script listens on 20000 plus the last four digits of the job's ID."""
    for offset in range(10000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 20000 + (os.getpid() + offset) % 10000))
            return probe.getsockname()[1] - 20000
    raise AssertionError("no free port")


def submit(folder, out, *arguments, programs=STAND_INS, **variables):
    for name, body in programs.items():
        (folder / name).write_text(f"#!/usr/bin/env bash{body}")
        (folder / name).chmod(0o755)
    (folder / "preempted").write_text("None")
    (folder / "requests").touch()
    env = NO_GPU | {
        "PATH": os.pathsep.join([str(folder), str(BIN), os.environ["PATH"]]),
        "OMP_NUM_THREADS": "1",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "node[0-1]",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_GPUS_PER_NODE": "h100:1",
        "SLURM_GPUS_ON_NODE": "8",  # an exclusive job holds more than it asked for
        "STATE": str(folder),
        "RUN": str(out),
    }
    script = ROOT / "launch/pretrain.slurm"
    return start(*arguments, "--out", out, program=script, env=env | variables, cwd=ROOT)


def submit_without_training(folder, **variables):
    (folder / "run/checkpoints/step-00000003").mkdir(parents=True)
    (folder / "launches").touch()
    programs = STAND_INS | {"accelerate": ACCELERATE}
    return submit(folder, folder / "run", programs=programs, **variables)


@pytest.mark.parametrize(
    ("event", "saves", "code", "requeues"),
    [
        ("time limit", True, 0, True),
        ("time limit", False, 1, False),
        ("grace time", True, 0, True),
        ("grace time", False, 0, True),
        ("grace time with the user's signal", False, 0, True),
        ("scancel", True, 143, False),
        ("scancel --signal=TERM", True, 143, False),
    ],
)
def test_only_preemption_and_a_time_limit_after_progress_requeue(
    tmp_path, event, saves, code, requeues
):
    script = submit_without_training(tmp_path, SECONDS_OF_WORK="60", SAVES="yes" * saves)
    files = tmp_path / "launches", tmp_path / "tasks"
    wait_for(lambda: all(file.read_text().count("\n") == 2 for file in files), script)
    if event.startswith("grace time"):
        (tmp_path / "preempted").write_text("2026-01-01T00:00:00")
    if event == "scancel":
        script.send_signal(signal.SIGTERM)
    if event in ("time limit", "grace time with the user's signal"):
        script.send_signal(signal.SIGUSR1)
    else:
        for task in files[1].read_text().split():
            os.kill(int(task), signal.SIGTERM)
    output = finish(script, code)
    assert (tmp_path / "requests").read_text().count("requeue 7") == requeues
    assert ("Raise --time" in output) == (code == 1)


@pytest.mark.parametrize(("step_gpus", "code"), [("4 4", 0), ("4 4", 3), ("1 5", 1), ("", 1)])
def test_gres_gives_a_rank_to_each_gpu_and_an_ended_run_is_not_requeued(tmp_path, step_gpus, code):
    variables = {"SLURM_GPUS_PER_NODE": "", "STEP_GPUS": step_gpus, "CODE": str(code)}
    output = finish(submit_without_training(tmp_path, SECONDS_OF_WORK="0", **variables), code)
    launches = (tmp_path / "launches").read_text()
    assert launches.count("--num_processes 8 ") == (0 if code == 1 else 2)
    assert ("the same number of GPUs" in output) == (code == 1)
    assert not (tmp_path / "requests").read_text()


@pytest.mark.slow
def test_the_warning_before_the_time_limit_saves_on_two_nodes_and_requeues(
    tmp_path, corpus, reference
):
    out = tmp_path / "an {odd} café"
    job = job_with_a_free_port()
    changes = EVERYTHING | {"checkpoint_every": 3000}
    script = submit(
        *(tmp_path, out, "--config", TINY, "--data", corpus.folder, *flags(changes)),
        *("--steps", 3000, "--stop-on-collapse", "false"),
        SLURM_JOB_ID=str(job),
    )
    try:
        metrics = out / "metrics.jsonl"
        wait_for(lambda: metrics.exists() and metrics.stat().st_size, script)
        script.send_signal(signal.SIGUSR1)
        finish(script)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(script.pid, signal.SIGKILL)

    last = read_metrics(out)[-1]
    checkpoints = Run.read(out).checkpoints
    assert (last["engine"], last["ranks"]) == ("ddp", 2)
    # The first step does not depend on the length of the run, and its gradient crossed the nodes.
    first, expected = (read_metrics(run)[0] for run in (out, reference))
    for name in ("loss", "grad_norm", "teacher_entropy", "prototypes_used"):
        assert first[name] == pytest.approx(expected[name], rel=2e-3), name
    assert checkpoints.latest() == last["step"] < 3000
    # The request comes once, and only when the checkpoint is there.
    saved = checkpoints.path(last["step"]).name
    assert (tmp_path / "requests").read_text() == f"requeue {job} {saved}\n"
