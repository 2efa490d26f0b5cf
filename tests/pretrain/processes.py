"""Real training processes that are forked, so that they do not each import torch again.

As a script for `accelerate launch`, this runs several `invar pretrain` commands in turn. Each one
is a new process on every rank, with a process group of its own.
"""

import json
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import warnings
from pathlib import Path

import torch
import torch._dynamo

import invar.pretrain.launch
from invar.cli import main


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def process_state():
    """What `pretrain` changes for the whole process, and must restore."""
    loggers = [logging.getLogger(name) for name in ("", "DeepSpeed", "accelerate", "torch")]
    return {
        "signals": list(map(signal.getsignal, (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM))),
        "environment": dict(os.environ),
        "log levels": [logger.level for logger in loggers],
        "warning filters": list(warnings.filters),
        "recompile limit": torch._dynamo.config.recompile_limit,
        "generator": torch.get_rng_state().tolist(),
    }


def start_forked(target, *args):
    """Fork from a server that has imported this file, with the environment of its first call."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    process = context.Process(target=target, args=args)
    process.start()
    return process


def run_as_command(arguments, log):
    """Run `invar` as a shell would: in a process group of its own, with its output in a file."""
    os.setsid()
    multiprocessing.set_start_method(None, force=True)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main(list(map(str, arguments)))


def _run_rank(arguments):
    invar.pretrain.signals.PARENT_AT_START = os.getppid()
    before = process_state()
    main(["pretrain", *arguments])
    after = process_state()
    changed = [name for name in before if after[name] != before[name]]
    assert not changed, changed


def _run_jobs(path):
    if "ACCELERATE_USE_DEEPSPEED" in os.environ:
        os.environ["DS_ACCELERATOR"] = "cpu"
        import deepspeed  # noqa: F401
        import transformers  # noqa: F401
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "False"
    ports = torch.distributed.FileStore(f"{path}.ports")
    for index, job in enumerate(json.loads(path.read_text())):
        if os.environ["RANK"] == "0":
            if job["resume_from"]:
                shutil.copytree(job["resume_from"], job["out"])
                shutil.rmtree(max(Path(job["out"]).glob("checkpoints/step-*")))
            ports.set(str(index), str(free_port()))
        os.environ["MASTER_PORT"] = ports.get(str(index)).decode()
        arguments = [*job["arguments"], "--out", job["out"]]
        rank = multiprocessing.get_context("fork").Process(target=_run_rank, args=[arguments])
        rank.start()
        rank.join()
        if rank.exitcode:
            sys.exit(f"{job['out']} ended with {rank.exitcode}")


if __name__ == "__main__":
    _run_jobs(Path(sys.argv[1]))
