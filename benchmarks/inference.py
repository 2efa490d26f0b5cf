"""Time one frame on the CPU in bare timm, `invar.load` and ONNX Runtime, and `invar --help`.

python benchmarks/inference.py [--encoder E] [--threads N] [--gpu-graph] [--profile]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch

import invar
from invar.encoder.graphs import open_session
from invar.encoder.loading import load_backbone
from invar.encoder.onnx import export_int8, export_onnx
from invar.encoder.onnx.reference import reference_frames
from invar.encoder.vit import Backbone

ROUNDS = {(224, 224): 20, (480, 640): 7}
WARM_UP = 2

Calls = dict[str, Callable[[], object]]


def time_calls(calls: Calls, rounds: int) -> dict[str, np.ndarray]:
    """Time the calls in turn, so that a slow spell of the machine affects them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(WARM_UP + rounds):
        for name, call in calls.items():
            time.sleep(0.1)  # The previous call's threads spin for a while.
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: np.array(times[WARM_UP:]) for name, times in seconds.items()}


def export(backbone: Backbone, folder: Path, size: tuple[int, int], gpu: bool) -> dict[str, Path]:
    graphs = {"ONNX fp32": export_onnx(backbone, folder, size)}
    if gpu:
        graphs["ONNX fp32, `--gpu`"] = export_onnx(backbone, folder, size, gpu=True)
    frames = reference_frames(size)  # Speed does not depend on the calibration.
    return graphs | {"ONNX int8": export_int8(backbone, folder, frames[:1], frames[1:])[0]}


def runners(backbone: Backbone, graphs: dict[str, Path], frames: np.ndarray) -> Calls:
    encoder = invar.Encoder(backbone.vit)
    # timm is given every advantage: its pixels are ready, and it is built for their size.
    fitted = [side * encoder.patch_size for side in encoder(frames).patches.shape[1:3]]
    pixels = torch.randn(1, 3, *fitted)
    bare: Any = timm.create_model(backbone.architecture, img_size=fitted).eval()
    calls: Calls = {
        "timm": torch.inference_mode()(lambda: bare.forward_features(pixels)),
        "`invar.load`": lambda: encoder(frames),
    }
    for name, path in graphs.items():
        calls[name] = partial(open_session(path.read_bytes()).run, None, {"frames": frames})
    return calls


def profile(path: Path, frames: np.ndarray) -> str:
    """The operators that take the most time, with their shares of it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.enable_profiling = True
    options.profile_file_prefix = str(path)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    for _ in range(3):
        session.run(None, {"frames": frames})
    times: Counter[str] = Counter()
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node":
            times[event["args"]["op_name"]] += event["dur"]
    return ", ".join(f"{name} {spent / times.total():.0%}" for name, spent in times.most_common(5))


def quartiles(values: np.ndarray, style: str) -> str:
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{style}} ({low:{style}} to {high:{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="invar-small-v3")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--gpu-graph", action="store_true", help="also time untiled attention")
    parser.add_argument("--profile", action="store_true", help="give shares by operator instead")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    backbone = load_backbone(args.encoder)
    if not args.profile:
        print("| Frame | Run by | Milliseconds | Speed against timm |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for size, rounds in ROUNDS.items():
            graphs = export(backbone, Path(temporary), size, args.gpu_graph)
            frames = reference_frames(size)[:1]
            if args.profile:
                for path in graphs.values():
                    print(f"{path.name}: {profile(path, frames)}", flush=True)
                continue
            seconds = time_calls(runners(backbone, graphs, frames), rounds)
            for name, times in seconds.items():
                cells = quartiles(1000 * times, ".0f"), quartiles(seconds["timm"] / times, ".2f")
                print(f"| {size[0]}x{size[1]} | {name} | {' | '.join(cells)} |", flush=True)

    def command(*words: object) -> Callable[[], object]:
        return lambda: subprocess.run([*map(str, words)], check=True, capture_output=True)

    commands = {
        "invar --help": command(Path(sys.executable).with_name("invar"), "--help"),
        "python -c pass": command(sys.executable, "-c", "pass"),
    }
    for name, times in time_calls(commands, 5).items():
        print(f"{name}: {quartiles(times, '.2f')} s")


if __name__ == "__main__":
    main()
