"""Measure what int8 costs in transfer, on the val twins.

python benchmarks/quantization.py DATA [--encoder E] [--frames N] [--seeds N]

Each twin's graph is calibrated on the other twins, so it has seen no frame of the scene that it is
scored on. Heads are fitted on fp32 features, as a policy's is, and then read int8 features.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from invar.data.real.calibration import CALIBRATION_FRAMES
from invar.data.real.twin import Twin
from invar.encoder.loading import load_backbone
from invar.encoder.onnx import export_int8
from invar.encoder.saving import save_encoder
from invar.encoder.vit import patch_size
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import TransferMeasurement, measure
from invar.eval.transfer.graphs import load_graph_pair
from invar.eval.transfer.views import load_twin_views

TWINS = ("franka-desk", "droid-banana", "med7-theatre", "med7-door", "lmo-objects")
METRICS = ("relative_error", "keypoint", "iou")


def read_frames(twin: Twin, count: int, size: tuple[int, int]) -> np.ndarray:
    camera = twin.cameras[0]
    return twin.read(camera, twin.rows(camera, twin.episode_names, count), size)


def join(parts: list[TransferMeasurement]) -> TransferMeasurement:
    return TransferMeasurement(
        [view for part in parts for view in part.views],
        [predicted for part in parts for predicted in part.predictions],
        [metrics for part in parts for metrics in part.metrics],
    )


def print_row(name: str, int8: TransferMeasurement, fp32: TransferMeasurement, last: str) -> None:
    cells = [f"{fp32.pooled[key][0]:.3f} / {int8.pooled[key][0]:.3f}" for key in METRICS]
    print(f"| {name} | {' | '.join(cells)} | {last} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="invar-small-v3")
    parser.add_argument("--frames", type=int, default=TransferConfig.frames)
    parser.add_argument("--seeds", type=int, default=TransferConfig.seeds)
    args = parser.parse_args()
    backbone = load_backbone(args.encoder)
    twins = [Twin.open(args.data / "twins" / name) for name in TWINS]
    config = TransferConfig(frames=args.frames)
    int8, fp32 = [], []
    print("| fp32 / int8 | Relative error | Keypoint | IoU | Patch error |\n|---|---|---|---|---|")
    for twin in twins:
        views = load_twin_views([twin], config, patch_size(backbone.vit))
        _, height, width, _ = views[0].real.shape
        others = [other for other in twins if other is not twin]
        each = CALIBRATION_FRAMES // len(others)
        frames = np.concatenate([read_frames(other, each, (height, width)) for other in others])
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            save_encoder(backbone, folder)
            held_out = read_frames(twin, 4, (height, width))
            path, agreement = export_int8(backbone, folder, frames, held_out)
            graph, source = load_graph_pair(path, None, "cpu")
            int8.append(measure(graph, views, args.seeds))
            fp32.append(measure(source, views, args.seeds))
        print_row(twin.name, int8[-1], fp32[-1], f"{agreement.patch_error:.1%}")
    print_row("Mean", join(int8), join(fp32), "")
    change = join(int8).change_from(join(fp32))
    print(f"Change in relative error: {change['relative_error']:+.4f}", end=", ")
    print(f"95% interval {change['intervals']['relative_error']}")


if __name__ == "__main__":
    main()
