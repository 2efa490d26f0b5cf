"""Time one frame on the CPU in bare timm, `invar.load` and ONNX Runtime, and `invar --help`.

python benchmarks/inference.py [--encoder E] [--threads N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch

import invar
from invar.encoder.loading import load_backbone
from invar.encoder.onnx import export_onnx
from invar.encoder.saving import save_encoder

ROUNDS = {(224, 224): 60, (480, 640): 15}
WARM_UP = 3


def time_calls(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """Time the calls in turn, so that a slow spell of the machine affects them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(WARM_UP + rounds):
        for name, call in calls.items():
            time.sleep(0.1)  # The previous call's threads spin for a while.
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: np.array(times[WARM_UP:]) for name, times in seconds.items()}


def runners(folder: Path, size: tuple[int, int]) -> dict[str, Callable[[], object]]:
    frames = np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)
    encoder = invar.load(folder)
    # timm is given every advantage: its pixels are ready, and it is built for their size.
    fitted = [side * encoder.patch_size for side in encoder(frames).patches.shape[1:3]]
    pixels = torch.randn(1, 3, *fitted)
    bare: Any = timm.create_model(load_backbone(folder).architecture, img_size=fitted).eval()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    graph = export_onnx(load_backbone(folder), folder, size)
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return {
        "timm": torch.inference_mode()(lambda: bare.forward_features(pixels)),
        "invar.load": lambda: encoder(frames),
        "ONNX Runtime": lambda: session.run(None, {"frames": frames}),
    }


def quartiles(values: np.ndarray, style: str) -> str:
    low, median, high = np.percentile(values, [25, 50, 75])
    return f"{median:{style}} ({low:{style}} to {high:{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="invar-small-v1")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print("| Frame | Run by | Milliseconds | Speed against timm |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        save_encoder(load_backbone(args.encoder), Path(temporary))
        for size, rounds in ROUNDS.items():
            seconds = time_calls(runners(Path(temporary), size), rounds)
            for name, times in seconds.items():
                cells = quartiles(1000 * times, ".0f"), quartiles(seconds["timm"] / times, ".2f")
                print(f"| {size[0]}x{size[1]} | {name} | {' | '.join(cells)} |", flush=True)

    def command(*words: object) -> Callable[[], object]:
        return lambda: subprocess.run([*map(str, words)], check=True, capture_output=True)

    commands = {
        "invar --help": command(Path(sys.executable).with_name("invar"), "--help"),
        "python -c pass": command(sys.executable, "-c", "pass"),
    }
    for name, times in time_calls(commands, 20).items():
        print(f"{name}: {quartiles(times, '.2f')} s")


if __name__ == "__main__":
    main()
