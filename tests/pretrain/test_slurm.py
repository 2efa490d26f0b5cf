"""launch/pretrain.slurm, with stand-ins for Slurm's commands and two real nodes on loopback."""

import os
import signal
import socket
from contextlib import suppress

import pytest

from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from tests.helpers import BIN, ROOT, TINY, finish, start, wait_for
from tests.pretrain.tools import NO_GPU

STAND_INS = {
    "srun": """
        while [[ $1 == --* ]]; do shift; done
        for node in 0 1; do
          SLURM_NODEID=$node "$@" &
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
          show) printf '127.0.0.1\\nlocalhost\\n' ;;
          *) echo "$@" $(ls "$RUN/checkpoints") >> "$STATE/requests" ;;
        esac
    """,
}


def job_with_a_free_port():
    """The script listens on 20000 plus the last four digits of the job's ID."""
    for offset in range(10000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 20000 + (os.getpid() + offset) % 10000))
            return probe.getsockname()[1] - 20000
    raise AssertionError("no free port")


@pytest.mark.slow
def test_the_warning_before_the_time_limit_saves_on_two_nodes_and_requeues(tmp_path, corpus):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash{body}")
        (tmp_path / name).chmod(0o755)
    out = tmp_path / "an {odd} café"
    job = job_with_a_free_port()
    env = NO_GPU | {
        "PATH": os.pathsep.join([str(tmp_path), str(BIN), os.environ["PATH"]]),
        "OMP_NUM_THREADS": "1",
        "SLURM_JOB_ID": str(job),
        "SLURM_JOB_NODELIST": "node[0-1]",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_GPUS_PER_NODE": "h100:1",
        "SLURM_GPUS_ON_NODE": "8",  # an exclusive job holds more than it asked for
        "STATE": str(tmp_path),
        "RUN": str(out),
    }
    script = start(
        *("--config", TINY, "--data", corpus.folder, "--out", out),
        *("--steps", 3000, "--checkpoint-every", 3000, "--stop-on-collapse", "false"),
        program=ROOT / "launch/pretrain.slurm",
        env=env,
        cwd=ROOT,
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
    assert checkpoints.latest() == last["step"] < 3000
    # The request comes once, and only when the checkpoint is there.
    saved = checkpoints.path(last["step"]).name
    assert (tmp_path / "requests").read_text() == f"requeue {job} {saved}\n"
