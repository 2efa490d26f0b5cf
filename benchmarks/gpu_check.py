"""`make gpu-check`: run each of invar's GPU paths once, and time it. It needs no network.

Every part has a process and a time limit of its own, so one failure does not stop the rest. On a
machine without a GPU, the parts run on the CPU at a tiny size, which shows only that they work.
"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypedDict

import psutil
from gpu_parts import PARTS, ROOT, Figures, Part, Setup, Skipped

from invar._utils.files import Format, write_json, write_text
from invar._utils.gpus import VISIBLE, sign_of_gpus
from invar.errors import InvarError, first_line
from invar.version import __version__

FORMAT = Format[dict[str, Any]]("GPU check", 1)
RESULT = "gpu-check.json"
TABLE = "gpu-check.md"
# Each part is forked from a process that has imported these, which saves a quarter of the time.
PRELOADED = ["invar.pretrain.launch", "torch._dynamo", "torch._inductor.compile_fx", "stock"]
# It keeps imports from starting CUDA, after which a forked process could not use it.
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
# A stopped part gives no figures, so it may take this many times its share from the last parts.
OVERRUN = 2
MORE_TIME = "Raise --minutes, or use --only."


class Outcome(TypedDict):
    """How one part ended."""

    status: Literal["passed", "failed", "skipped"]
    seconds: float
    figures: Figures
    reason: str | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"))
    parser.add_argument("--minutes", type=float, default=7.75, help="the limit for all parts")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--batch-size", type=int, help="default: 256, or less on a small GPU")
    args = parser.parse_args()
    on_gpu = sign_of_gpus() is not None
    if not on_gpu:
        os.environ[VISIBLE] = ""
        print("There is no GPU, so this is the CPU form, whose figures say nothing about speed.")
    out = args.out.absolute()
    (out / "logs").mkdir(parents=True, exist_ok=True)
    # Unwinding ends the running part and deletes the temporary folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="invar-check-", ignore_cleanup_errors=True) as work:
        go_offline(Path(work))
        setup = Setup(on_gpu, Path(work), out, args.batch_size)
        parts = {name: part for name, part in PARTS.items() if name in args.only}
        outcomes = run_parts(parts, setup, 60 * args.minutes)
    print(f"\n{(out / TABLE).read_text()}\nWrote {out / RESULT} and {out / TABLE}.")
    if failed := [name for name, outcome in outcomes.items() if outcome["status"] == "failed"]:
        sys.exit(f"Failed: {', '.join(failed)}. Their output is in {out / 'logs'}.")


def go_offline(work: Path) -> None:
    """Keep the parts from the network and from earlier caches, which could hide a fault."""
    paths = [str(ROOT), str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH")]
    os.environ |= {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(work / "hub"),
        "INVAR_CACHE": str(work / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(work / "inductor"),
        "TRITON_CACHE_DIR": str(work / "triton"),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        NVML_CHECK: "1",
    }


def run_parts(parts: dict[str, Part], setup: Setup, limit_s: float) -> dict[str, Outcome]:
    """Run the parts in turn. The files are written after each, in case the check is stopped."""
    started = time.monotonic()
    scale = limit_s / sum(part.share_s for part in parts.values())
    outcomes: dict[str, Outcome] = {}
    for name, part in parts.items():
        later_s = sum(parts[other].share_s for other in parts if other not in (*outcomes, name))
        left_s = limit_s - (time.monotonic() - started)
        allowed_s = min(left_s, max(OVERRUN * scale * part.share_s, left_s - scale * later_s))
        outcome = outcomes[name] = run_isolated(name, part, setup, allowed_s)
        print(f"{name}: {outcome['status']} in {outcome['seconds']:.0f} s", flush=True)
        result = {
            "invar": __version__,
            "form": "gpu" if setup.on_gpu else "cpu",
            "finished": len(outcomes) == len(parts),
            "seconds": round(time.monotonic() - started, 1),
            "parts": outcomes,
        }
        write_json(setup.out / RESULT, FORMAT.stamp(result))
        write_text(setup.out / TABLE, table(parts, outcomes))
    return outcomes


def run_isolated(name: str, part: Part, setup: Setup, limit_s: float) -> Outcome:
    if limit_s <= 0:
        reason = f"No time was left for it. {MORE_TIME}"
        return Outcome(status="failed", seconds=0, figures={}, reason=reason)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    reply = setup.work / f"{name}.json"
    process = context.Process(target=_run_in_child, args=(name, part, setup, reply))
    started = time.monotonic()
    try:
        process.start()
    except (EOFError, OSError):
        reason = "Importing torch, timm or lightly crashed. Run `invar doctor`."
    else:
        try:
            process.join(limit_s)
            reason = f"It crashed with code {process.exitcode}."
            if process.is_alive():
                reason = f"It was stopped after {limit_s:.0f} s. {MORE_TIME}"
        finally:
            _kill_family(process.pid, process.is_alive())
            process.join(5)
    seconds = round(time.monotonic() - started, 1)
    if reply.exists():
        status, figures, reason = json.loads(reply.read_text())
        return Outcome(status=status, seconds=seconds, figures=figures, reason=reason)
    return Outcome(status="failed", seconds=seconds, figures={}, reason=reason)


def _run_in_child(name: str, part: Part, setup: Setup, reply: Path) -> None:
    os.setsid()
    os.environ.pop(NVML_CHECK, None)
    multiprocessing.set_start_method(None, force=True)  # Loaders then start as in any other run.
    with (setup.out / "logs" / f"{name}.txt").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    outcome: tuple[str, Figures, str | None]
    try:
        outcome = "passed", part.measure(setup), None
    except Skipped as reason:
        outcome = "skipped", {}, str(reason)
    except Exception as error:
        traceback.print_exc()
        kind = "" if isinstance(error, InvarError) else f"{type(error).__name__}: "
        outcome = "failed", {}, f"{kind}{first_line(error)}."
    write_text(reply, json.dumps(outcome))


def _kill_family(pid: int | None, is_alive: bool) -> None:
    """End a part and all that it started. torchrun's ranks are in process groups of their own."""
    assert pid
    with suppress(psutil.NoSuchProcess):
        for member in psutil.Process(pid).children(recursive=True) if is_alive else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def table(parts: dict[str, Part], outcomes: dict[str, Outcome]) -> str:
    """The outcomes in Markdown, with each step's speed over that of its stock stack."""
    lines = ["| Part | Status | Result | Seconds |", "|---|---|---|---|"]
    for name, outcome in outcomes.items():
        figures = outcome["figures"]
        result = outcome["reason"] or parts[name].summary.format(**figures)
        for suffix, label in (("stock", "stock"), ("stock-compiled", "compiled stock")):
            baseline = outcomes.get(f"{name}-{suffix}")
            if figures and baseline and baseline["figures"]:
                ratio = figures["pairs_per_s"] / baseline["figures"]["pairs_per_s"]
                result += f"; {ratio:.2f} times {label}"
        result = result.replace("|", r"\|")
        lines.append(f"| `{name}` | {outcome['status']} | {result} | {outcome['seconds']:.0f} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main()
