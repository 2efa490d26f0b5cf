"""Whether training in bf16 is as good as in fp32: its gradients, and transfer after paired runs.

python benchmarks/precision.py CORPUS OUT [--twin TWIN ...] [--seeds N] [--set FIELD=VALUE ...]

The two runs of a seed see the same batches and start from the same adapters. Both encoders are
scored in fp32. On a processor without bf16 instructions, the products are emulated.
"""

import argparse
import itertools
import statistics
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_any, tree_map_only

from invar.config import load
from invar.data.real.twin import Twin
from invar.encoder import Encoder
from invar.encoder.acceleration import has_bf16
from invar.encoder.loading import choose_device, load_backbone
from invar.encoder.vit import patch_size
from invar.eval.models import EvalModel
from invar.eval.transfer.config import TransferConfig
from invar.eval.transfer.evaluate import TransferMeasurement, measure
from invar.eval.transfer.views import load_twin_views
from invar.pretrain.build import build_method
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import start_engine
from invar.pretrain.export import export
from invar.pretrain.launch import load_compositor, pretrain
from invar.pretrain.loader.batches import BatchDataset, load_batches
from invar.pretrain.loader.sources import open_data
from invar.pretrain.logger import read_metrics
from invar.pretrain.run import Run
from invar.report.metric_labels import PLAIN

PRECISIONS = ("fp32", "bf16")
METRICS = ("relative_error", "keypoint", "iou")
aten = torch.ops.aten


class EmulatedBf16(TorchDispatchMode):
    """Compute each bf16 matrix product with an fp32 kernel, and round its result to bf16.

    bf16 instructions also sum in fp32, so only the order of the sums differs. Autocast still does
    the casting, and every other operation runs in real bf16, forward and backward.
    """

    PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.convolution, aten.convolution_backward)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in self.PRODUCTS and tree_any(_is_bf16, args):
            result = func(*tree_map_only(Tensor, Tensor.float, args), **kwargs)
            return tree_map_only(Tensor, Tensor.bfloat16, result)
        return func(*args, **kwargs)


def _is_bf16(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16


def arithmetic(precision: str) -> AbstractContextManager[object]:
    is_emulated = precision == "bf16" and not has_bf16(choose_device(None))
    return EmulatedBf16() if is_emulated else nullcontext()


def gradients(run: Path, corpus: Path, precision: str, batches: int) -> Tensor:
    """(batches, weights): the gradient at the run's last weights, on batches that it never saw."""
    stored = Run.read(run)
    config = replace(stored.config, precision=precision)  # type: ignore[arg-type]
    rows = []
    with start_engine(config) as engine:

        def keep_gradient() -> Tensor:
            parts = [weight.grad for weight in engine.trained.values()]
            rows.append(torch.cat([part.flatten() for part in parts if part is not None]))
            engine.optimizer.zero_grad()
            return rows[-1].norm()

        data = open_data([corpus], config)
        state = stored.checkpoints.load(config.steps)
        vit = load_backbone(config.backbone).vit
        method = build_method(vit, engine, None, state, load_compositor(data, engine))
        steps = range(config.steps, config.steps + batches)
        with mock.patch.object(engine, "optimizer_step", keep_gradient):
            for batch in load_batches(BatchDataset(data.sources, config), steps, 0, engine.device):
                if isinstance(batch, Exception):
                    raise batch
                method.step(batch, config.steps - 1)
    return torch.stack(rows).double()


def compare_gradients(run: Path, corpus: Path, batches: int) -> None:
    exact = gradients(run, corpus, "fp32", batches)
    with arithmetic("bf16"):
        rounded = gradients(run, corpus, "bf16", batches)
    pairs = {
        "The same batch in bf16": list(zip(exact, rounded, strict=True)),
        "Another batch in fp32": list(itertools.pairwise(exact)),
        "The mean over the batches in bf16": [(exact.mean(dim=0), rounded.mean(dim=0))],
    }
    if not isinstance(arithmetic("bf16"), nullcontext):
        native = gradients(run, corpus, "bf16", 1)[0]
        pairs["The first batch in torch's own slow bf16"] = [(exact[0], native)]
    print("\n| The fp32 gradient against | Cosine | Relative difference |\n|---|---|---|")
    for name, vectors in pairs.items():
        cosine = statistics.mean(functional.cosine_similarity(*x, dim=0).item() for x in vectors)
        difference = statistics.mean(((a - b).norm() / a.norm()).item() for a, b in vectors)
        print(f"| {name} | {cosine:.4f} | {difference:.3f} |", flush=True)


def compare_transfer(encoders: dict[str, str], args: argparse.Namespace) -> None:
    """`encoders` has the backbone, and then each seed's fp32 and bf16 encoders."""
    device = choose_device(None)
    config = TransferConfig(renders=args.renders, frames=args.frames, seeds=args.heads)
    twins = list(map(Twin.open, args.twin))
    views = load_twin_views(twins, config, patch_size(load_backbone(encoders["backbone"]).vit))
    scores: dict[str, TransferMeasurement] = {}
    print(f"\n| Encoder | {' | '.join(METRICS)} |\n|---|---|---|---|")
    for label, name in encoders.items():
        model = EvalModel(label, "", Encoder(load_backbone(name).vit).to(device))
        with mock.patch("invar.eval.models.has_bf16", return_value=False):
            scores[label] = measure(model, views, config.seeds, cached=False)
        cells = [f"{scores[label].pooled[metric][0]:.3f}" for metric in METRICS]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
    contrasts = [(f"bf16, seed {seed}", f"fp32, seed {seed}") for seed in range(args.seeds)]
    contrasts += [(f"fp32, seed {seed}", "fp32, seed 0") for seed in range(1, args.seeds)]
    for after, before in contrasts:
        change: Any = scores[after].change_from(scores[before])
        cells = [PLAIN.signed.format(change, metric) for metric in METRICS]
        print(f"| {after}, less {before} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path, help="a folder of runs, which resume")
    parser.add_argument("--config", default="quickstart")
    parser.add_argument("--set", nargs="*", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--batches", type=int, default=8, help="for the gradients; 0 skips them")
    parser.add_argument("--twin", type=Path, nargs="*", default=[])
    parser.add_argument("--renders", type=int, default=100)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--heads", type=int, default=3)
    args = parser.parse_args()
    changes = {"validation.pairs": 0} | dict(item.split("=", 1) for item in args.set)

    losses = {}
    encoders: dict[str, str] = {}
    for seed, precision in itertools.product(range(args.seeds), PRECISIONS):
        varied = {"seed": seed, "precision": precision}
        config = load(PretrainConfig, "pretrain", args.config, changes | varied)
        folder = args.out / f"{precision}-{seed}"
        with arithmetic(precision):
            pretrain(config, [args.corpus], folder / "run")
        export(folder / "run", folder / "encoder")
        label = f"{precision}, seed {seed}"
        losses[label] = read_metrics(folder / "run")[-1]["loss"]
        encoders |= {"backbone": config.backbone, label: str(folder / "encoder")}

    print(f"\nbf16 is {'native' if has_bf16(choose_device(None)) else 'emulated'} here.")
    print("\n| Run | Last logged loss |\n|---|---|")
    print(*(f"| {label} | {loss:.5f} |" for label, loss in losses.items()), sep="\n", flush=True)
    if args.batches:
        compare_gradients(args.out / "fp32-0/run", args.corpus, args.batches)
    if args.twin:
        compare_transfer(encoders, args)


if __name__ == "__main__":
    main()
