"""The parts of `make gpu-check`, on random weights of the real architectures and our own scenes.

Each part imports what it needs when it runs, so that a missing package fails only that part.
"""

import platform
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock
from xml.etree import ElementTree

from invar._utils.processes import environment, usable_cores
from invar.errors import InvarError

if TYPE_CHECKING:
    import torch

    from invar.pretrain.config import PretrainConfig

ROOT = Path(__file__).resolve().parent.parent
SMALL_CORPUS = ROOT / "tests/release/692b614/corpus"
DINOV2 = "random:vit_small_patch14_dinov2"
TINY_VIT = "random:test_vit"
# The largest batch of the uncompiled `paper` step that should fit, by gigabytes of GPU memory.
BATCH_BY_MEMORY = {75: 256, 38: 128, 20: 64, 0: 24}
TEST_PROCESSES = 4

Figures = dict[str, Any]


class Skipped(Exception):
    """This part does not apply here."""


@dataclass(frozen=True)
class Setup:
    """What the parts share."""

    on_gpu: bool
    work: Path
    """A temporary folder, in which a part leaves what later ones read."""
    out: Path
    batch_size: int | None = None

    def device(self) -> "torch.device":
        from invar.encoder.loading import check_device
        from invar.pretrain.preflight import check_gpus, local_gpu

        return local_gpu() if check_gpus() else check_device("cpu")

    @property
    def encoder(self) -> str:
        return DINOV2 if self.on_gpu else TINY_VIT

    @property
    def workers(self) -> int:
        return usable_cores() if self.on_gpu else 2


class Part(NamedTuple):
    """One measurement, the seconds that are reserved for it, and a template for its figures."""

    measure: Callable[[Setup], Figures]
    share_s: float
    summary: str


def machine(setup: Setup) -> Figures:
    import torch

    from invar._utils.locks import has_flock
    from invar.encoder.acceleration import has_bf16
    from invar.pretrain.preflight import compile_problem
    from invar.pretrain.throughput import peak_flops

    device = setup.device()
    if problem := compile_problem(device):
        raise InvarError(f"torch.compile cannot run: {problem}")
    bf16 = has_bf16(device)
    shared_memory = Path("/dev/shm")
    return {
        "device": torch.cuda.get_device_name(device) if setup.on_gpu else "CPU",
        "gpus": torch.cuda.device_count(),
        "cores": usable_cores(),
        "precision": "bf16" if bf16 else "fp32",
        "peak_teraflops": peak_flops(device, bf16) / 1e12,
        "shared_memory_gb": shared_memory.exists() and shutil.disk_usage(shared_memory).free / 1e9,
        "locks": "flock" if has_flock(setup.out / "lock") else "leases",
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        **{name: metadata.version(name) for name in ("torch", "timm", "accelerate")},
    }


def latency(setup: Setup) -> Figures:
    """One camera frame, from uint8 on the host to features on the device, in fp32."""
    import numpy as np

    import invar
    from invar.pretrain.throughput import synchronize

    device = setup.device()
    encoder = invar.load(setup.encoder, device=device)
    figures = {}
    for height, width in ((224, 224), (480, 640)):
        frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        seconds = []
        for _ in range(60 if setup.on_gpu else 2):
            started = time.perf_counter()
            encoder(frame)
            synchronize(device)
            seconds.append(time.perf_counter() - started)
        figures[f"ms_{height}x{width}"] = 1000 * statistics.median(seconds[len(seconds) // 2 :])
    return figures


def render(setup: Setup, all_workers: bool) -> Figures:
    """The quickstart's corpus. A worker's first shard pays for its start, and is not timed."""
    from invar.config import load
    from invar.generate import RenderConfig, render_corpus
    from invar.sim.render.gl import find_backend

    shards_each, pairs_per_shard = (3, 20) if setup.on_gpu else (2, 2)
    workers = setup.workers if all_workers else 1
    changes = {
        "pairs": setup.workers * shards_each * pairs_per_shard + 2,
        "holdout_limit": 1,
        "pairs_per_shard": pairs_per_shard,
        "workers": workers,
        "jobs": setup.workers // workers,  # One worker renders the first of the same shards.
    }
    if not setup.on_gpu:
        changes |= {"height": 64, "width": 64}
    out = setup.work / f"rendered-{all_workers}"
    with environment({"MUJOCO_GL": "egl"} if setup.on_gpu else {}):
        backend = find_backend()
        render_corpus(load(RenderConfig, "render", "quickstart", changes), out)
    finished = sorted(path.stat().st_mtime for path in out.glob("train-*.tar"))[workers - 1 :]
    rate = pairs_per_shard * (len(finished) - 1) / (finished[-1] - finished[0])
    if all_workers:
        out.rename(setup.work / "corpus")
    if setup.on_gpu and backend.is_software:
        raise InvarError(
            f"EGL renders in software ({backend.renderer}, {rate:.1f} pairs/s). Install the "
            "driver's EGL library. In a container, set NVIDIA_DRIVER_CAPABILITIES=all."
        )
    return {"pairs_per_s": rate, "workers": workers, "gl": f"{backend.name}, {backend.renderer}"}


def policy_epoch(setup: Setup) -> Figures:
    """`invar policy train` on the lift task. An epoch trains the head on cached features."""
    from invar.policy.behavior_cloning import BehaviorCloning
    from invar.policy.config import DemosConfig, PolicyConfig
    from invar.policy.demos import record_demos
    from invar.policy.train import train_policy
    from invar.sim.workers import WorkerPool

    setup.device()
    config = PolicyConfig(epochs=5, validation_episodes=0)
    if not setup.on_gpu:
        config = replace(config, size=32, stride=16, width=8, queries=2)
    demos = setup.work / "demos"
    seconds = []

    def timed(trainer: Any, epoch: int, train: Any = BehaviorCloning.train_epoch) -> float:
        started = time.perf_counter()
        loss = train(trainer, epoch)  # Reading the loss waits for the device.
        seconds.append(time.perf_counter() - started)
        return loss

    with (
        WorkerPool(setup.workers if setup.on_gpu else 1) as pool,
        mock.patch.object(BehaviorCloning, "train_epoch", timed),
    ):
        record_demos(DemosConfig(task="lift", episodes=16 if setup.on_gpu else 2), demos, pool)
        policy = train_policy(config, demos, setup.encoder, setup.work / "policy", pool)
    return {
        "epoch_s": statistics.median(seconds[1:]),
        "frames": policy["frames"],
        "cameras": len(policy["cameras"]),
        "size": config.size,
    }


def policy_rollout(setup: Setup) -> Figures:
    """That policy in closed loop under every shift, with the start of its workers."""
    from invar.policy.config import RolloutConfig
    from invar.policy.policy import HEAD
    from invar.policy.rollout import rollout
    from invar.sim.workers import WorkerPool

    if not (setup.work / "policy" / HEAD).exists():
        raise Skipped("It needs the policy that `policy-epoch` trains.")
    episodes, max_steps = (16, 80) if setup.on_gpu else (1, 8)
    config = RolloutConfig(condition="all", episodes=episodes, max_steps=max_steps, videos=0)
    started = time.perf_counter()
    with WorkerPool(setup.workers) as pool:
        result = rollout(setup.work / "policy", config, setup.work / "rollout", pool)
    steps = sum(episode["steps"] for episode in result["episodes"])
    return {"steps_per_s": steps / (time.perf_counter() - started), "episodes": episodes}


def steps(setup: Setup, recipe: str, stack: str, compile: bool) -> Figures:
    """Whole steps from shards on disk. The warm-up also uses up the batches that wait ready."""
    import training

    window = warm_up = 1
    if setup.on_gpu:
        window = 24 if recipe == "paper" else 48
        warm_up = 48 if compile else window  # Batches pile up while the first step compiles.
    config = replace(_recipe(setup, recipe), steps=warm_up + window, log_every=window)
    # The CPU form compiles only the stock stack, since invar does not compile there by default.
    compile = compile and (setup.on_gpu or stack == "stock")
    data = _corpus(setup)
    figures = training.time_steps(replace(config, compile=compile), stack, data, warm_up)
    return figures | {"batch_size": config.batch_size, "rendered_data": data != SMALL_CORPUS}


def profile(setup: Setup) -> Figures:
    """Trace the fourth step of `paper`, for Perfetto or chrome://tracing."""
    from torch import profiler
    from torch.autograd import DeviceType

    from invar.pretrain.launch import pretrain
    from invar.pretrain.method import SelfDistillation
    from invar.pretrain.throughput import synchronize

    config = replace(_recipe(setup, "paper"), steps=4, compile=setup.on_gpu)
    device = setup.device()
    activities = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * setup.on_gpu]
    trace = profiler.profile(activities=activities)
    figures: Figures = {"file": "profile.json.gz"}

    def traced(method: Any, batch: Any, number: int, step: Any = SelfDistillation.step) -> Any:
        if number < config.steps - 1:
            return step(method, batch, number)
        synchronize(device)
        with trace:
            started = time.perf_counter()
            metrics = step(method, batch, number)
            synchronize(device)
            figures["step_ms"] = 1000 * (time.perf_counter() - started)
        return metrics

    with mock.patch.object(SelfDistillation, "step", traced):
        pretrain(config, [_corpus(setup)], setup.work / "profiled")
    trace.export_chrome_trace(str(setup.out / figures["file"]))
    column = "self_device_time_total" if setup.on_gpu else "self_cpu_time_total"
    averages = trace.key_averages()
    (setup.out / "profile.txt").write_text(averages.table(sort_by=column, row_limit=40))
    kernels = [x for x in averages if x.device_type == DeviceType.CUDA and not x.is_user_annotation]
    if setup.on_gpu and not kernels:
        raise InvarError("The profile has no GPU kernels. The driver may forbid profiling.")
    return figures | {"gpu_ms": sum(kernel.self_device_time_total for kernel in kernels) / 1000}


def cuda_tests(setup: Setup) -> Figures:
    """The tests of `make test-cuda`, several at a time. On a CPU they are only collected."""
    import pytest

    files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.cuda" in path.read_text()]
    report = setup.work / "tests.xml"
    arguments = [*files, "-m", "cuda", "-p", "no:cacheprovider", "--junitxml", report]
    arguments += ["--basetemp", setup.work / "tests", "-v", "--durations", 10]
    if setup.on_gpu:
        arguments += ["--numprocesses", TEST_PROCESSES, "--dist", "worksteal"]
    variables = {"INVAR_REQUIRE_CUDA": "1", "OMP_NUM_THREADS": "1"} if setup.on_gpu else {}
    with environment(variables):
        code = pytest.main(list(map(str, arguments)))
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = [x.attrib["name"] for x in cases if {part.tag for part in x} & {"failure", "error"}]
    if code:
        raise InvarError(f"pytest ended with code {int(code)}. Failed: {', '.join(failed)}")
    skipped = sum(case.find("skipped") is not None for case in cases)
    if skipped == len(cases):
        raise Skipped(f"All {skipped} tests need a GPU.")
    return {"passed": len(cases) - skipped, "skipped": skipped}


def _recipe(setup: Setup, name: str) -> "PretrainConfig":
    import torch
    import training

    device = setup.device()
    if setup.on_gpu:
        memory_gb = torch.cuda.get_device_properties(device).total_memory / 1e9
        fitting = next(size for least, size in BATCH_BY_MEMORY.items() if memory_gb >= least)
        return training.recipe(name, {"batch_size": setup.batch_size or fitting})
    changes = {"backbone": TINY_VIT, "batch_size": setup.batch_size or 2}
    if name == "paper":
        changes |= {"loss.prototype.prototypes": 64, "loss.prototype.hidden": 32}
    config = training.recipe(name, changes)
    return replace(config, views=config.views.at_size(32))


def _corpus(setup: Setup) -> Path:
    """The corpus of `render-all`. If that failed, steps are still timed, on a few small frames."""
    rendered = setup.work / "corpus"
    return rendered if rendered.exists() else SMALL_CORPUS


MACHINE = (
    "{device}, {cores} cores, torch {torch}; {peak_teraflops:.3g} TFLOP/s in {precision}; "
    "{shared_memory_gb:.0f} GB of shared memory; locks by {locks}"
)
LATENCY = "{ms_224x224:.1f} ms a frame at 224x224, and {ms_480x640:.1f} ms at 480x640"
RENDER = "{pairs_per_s:,.1f} pairs/s with {workers} worker(s) ({gl})"
EPOCH = "{epoch_s:.2f} s for {frames} frames of {cameras} camera(s) at {size} px"
STEPS = (
    "{pairs_per_s:,.0f} pairs/s at batch {batch_size}, {gpu_gb:.1f} GB, {data_wait:.0%} data wait"
)
PROFILE = "{gpu_ms:.0f} ms of GPU kernels in a step of {step_ms:.0f} ms, in `{file}`"


def _timed(recipe: str, stack: str, share_s: float, compile: bool) -> Part:
    return Part(partial(steps, recipe=recipe, stack=stack, compile=compile), share_s, STEPS)


# The quick parts come first, and then the others by importance, in case the time runs out.
PARTS = {
    "machine": Part(machine, 15, MACHINE),
    "latency": Part(latency, 10, LATENCY),
    "render-one": Part(partial(render, all_workers=False), 20, RENDER),
    "render-all": Part(partial(render, all_workers=True), 25, RENDER),
    "policy-epoch": Part(policy_epoch, 30, EPOCH),
    "rollout": Part(policy_rollout, 20, "{steps_per_s:,.0f} steps/s over {episodes} episode(s)"),
    "paper": _timed("paper", "invar", 65, compile=True),
    "paper-stock": _timed("paper", "stock", 30, compile=False),
    "cuda-tests": Part(cuda_tests, 80, "{passed} passed, {skipped} skipped"),
    "profile": Part(profile, 25, PROFILE),
    "default": _timed("gpu", "invar", 45, compile=True),
    "default-stock": _timed("gpu", "stock", 20, compile=False),
    "paper-stock-compiled": _timed("paper", "stock", 45, compile=True),
    "default-stock-compiled": _timed("gpu", "stock", 35, compile=True),
}
