"""`invar pretrain`: check everything, open the run or resume it, and hand it to the loop."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from invar._utils.progress import console
from invar.encoder.acceleration import autocast
from invar.encoder.loading import load_backbone
from invar.encoder.vit import patch_size, run_vit
from invar.pretrain.backdrops import load_photos
from invar.pretrain.build import build_method
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import PretrainConfig
from invar.pretrain.diagnostics import CollapseDetector
from invar.pretrain.distributed.engine import Engine, start_engine
from invar.pretrain.loader.batches import BatchDataset, load_batches
from invar.pretrain.loader.corrupt import CorruptSamples
from invar.pretrain.loader.sources import TrainingData, open_data
from invar.pretrain.logger import LogRecord, MetricsLogger, check_trackers, read_metrics
from invar.pretrain.loop import Observers, TrainingLoop
from invar.pretrain.monitor import TrainingMonitor
from invar.pretrain.run import RUN, Run, run_folder
from invar.pretrain.signals import launcher_notes
from invar.pretrain.throughput import flops_per_pair
from invar.pretrain.views import MultiCrop
from invar.pretrain.warm_start import WarmStart, with_history


def pretrain(config: PretrainConfig, data: Sequence[str | Path], out: Path) -> None:
    """Train to the last step. A signal saves a checkpoint, and then raises `Stopped`."""
    check_trackers(config.trackers)
    with start_engine(config) as engine, ExitStack() as stack:
        ranks = engine.ranks
        ranks.on_main(run_folder(out).check_free)
        dataset = open_data(data, config, partial(ranks.distribute, label="Indexing"))
        corrupt = CorruptSamples(dataset.sources, config.max_damaged_share, show=ranks.is_main)
        corrupt.check()
        backbone = load_backbone(config.backbone)
        config.views.check_fits(patch_size(backbone.vit))
        warm_start = WarmStart.open(config.adapters, backbone)
        # A new run reads its photographs now, so that a bad one is refused before any writing.
        compositor = None if (out / RUN).exists() else load_compositor(dataset, engine)

        run = Run.describe(
            out, config, dataset, backbone, warm_start.describe() if warm_start else None
        )
        start = ranks.on_main(lambda: stack.enter_context(run.start_or_resume()))
        ranks.on_all(run.check_shared)
        if start == config.steps:
            ranks.on_main(run.checkpoints.best)  # The last one has just been verified.
            if ranks.is_main:
                console.print(f"{out} has already finished its {start} steps.")
            return

        batches = BatchDataset(dataset.sources, config, ranks.index, ranks.count)
        metadata = run.checkpoints.metadata(start)
        suspects = metadata.get("damaged", []) if metadata else []
        corrupt.add(ranks.on_all(lambda: batches.recheck(suspects[ranks.index :: ranks.count])))
        corrupt.check()

        state = run.checkpoints.load(start) if start else None
        tokens = (
            None if state else ranks.on_main(lambda: _cls_tokens(backbone.vit, dataset, engine))
        )
        compositor = compositor or load_compositor(dataset, engine)
        method = build_method(backbone.vit, engine, tokens, state, compositor, warm_start)
        del state

        def start_observers() -> Observers:
            console.print(
                _headline(run, start, engine), *dataset.notes, *launcher_notes(), sep="\n"
            )
            logger = stack.enter_context(closing(MetricsLogger(run, start, engine.accelerator)))
            detector = CollapseDetector(config, map(LogRecord.from_row, read_metrics(out)))
            monitor = TrainingMonitor(with_history(backbone, warm_start), dataset, engine)
            return Observers(monitor, logger, detector)

        observers = ranks.keep_on_main(start_observers)
        flops = flops_per_pair(config, backbone.vit)
        TrainingLoop(method, run.checkpoints, corrupt, observers, flops, start).train(batches)


def load_compositor(data: TrainingData, engine: Engine) -> Compositor | None:
    if config := engine.config.views.compositing:
        return Compositor(config, load_photos(data.photos) if data.photos else None, engine.device)
    return None


@torch.no_grad()
def _cls_tokens(vit: Any, data: TrainingData, engine: Engine) -> Tensor | None:
    """(N, D): the backbone's CLS tokens for the teacher's crops, if a head is fitted to them."""
    config = replace(engine.config, batch_size=4)
    count = max(term.num_cls_tokens for term in config.loss.active().values())
    steps = range(math.ceil(count / (config.batch_size * config.views.teacher.count)))
    # No prefetching thread may be at work later, when the loading processes are forked.
    batches = BatchDataset(data.corpora, config, prefetch=False)
    tokens = []
    for batch in load_batches(batches, steps, 0, engine.device):
        if isinstance(batch, Exception):
            raise batch
        crops = MultiCrop(config.views, patch_size(vit))(batch).teacher
        with autocast(engine.device, engine.bf16):
            tokens.append(run_vit(vit.to(engine.device).eval(), crops.flatten(0, 1)).cls)
    return torch.cat(tokens).float().cpu() if tokens else None


def _headline(run: Run, start: int, engine: Engine) -> str:
    action = f"Resuming at step {start}" if start else "Training"
    data = f"{run.corpus['pairs']} pairs"
    if real := run.corpus["real_frames"]:
        data += f" and {real['pairs']} real frames"
    hardware = f"{engine.ranks.count} x {engine.device.type} ({engine.name})"
    precision = "bf16" if engine.bf16 else "fp32"
    compiled = ", compiled" if engine.compile else ""
    return f"{action}: {run.config.backbone} on {data}, {hardware}, {precision}{compiled}"
