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

from invar._utils.folders import LOCK, check_free, sole_writer
from invar._utils.progress import console
from invar.encoder.acceleration import autocast
from invar.encoder.loading import load_backbone
from invar.encoder.vit import patch_size, run_vit
from invar.pretrain.backdrops import load_photos
from invar.pretrain.compositing import Compositor
from invar.pretrain.config import PretrainConfig
from invar.pretrain.distributed.engine import Engine, start
from invar.pretrain.loader.batches import Batches, load
from invar.pretrain.loader.corrupt import CorruptSamples
from invar.pretrain.loader.sources import TrainingData, open_data
from invar.pretrain.logger import MetricsLogger, check_trackers
from invar.pretrain.loop import Loop
from invar.pretrain.monitor import TrainingMonitor
from invar.pretrain.run import RUN, Run
from invar.pretrain.trainer import Trainer
from invar.pretrain.views import make_views

LOCK_PATIENCE_S = 15  # for what is left of a killed run to end


def pretrain(config: PretrainConfig, data: Sequence[str | Path], out: Path) -> None:
    """Train to the last step. A signal saves a checkpoint, and then raises `Stopped`."""
    check_trackers(config.trackers)
    with start(config) as engine, ExitStack() as stack:
        ranks = engine.ranks
        ranks.on_main(lambda: check_free(out, RUN, "run"))
        opened = open_data(data, config, partial(ranks.share_out, label="Indexing"))
        ledger = CorruptSamples(opened.sources, config.max_damaged_share, show=ranks.is_main)
        ledger.check()
        backbone = load_backbone(config.backbone)
        config.views.check_fits(patch_size(backbone.vit))
        compositor = None
        if compositing := config.views.compositing:
            photos = load_photos(opened.photos) if opened.photos else None
            compositor = Compositor(compositing, photos, engine.device)
        run = Run.describe(out, config, opened, backbone)

        def open_run() -> int:
            stack.enter_context(sole_writer(out / LOCK, out, LOCK_PATIENCE_S))
            return run.start_or_resume()

        first = ranks.on_main(open_run)
        ranks.together(run.check_shared)
        if first == config.steps:
            if ranks.is_main:
                console.print(f"{out} has already finished its {first} steps.")
            return

        batches = Batches(opened.sources, config, ranks.index, ranks.count)
        known = run.checkpoints.facts(first).get("damaged", [])
        ledger.add(ranks.together(lambda: batches.still_damaged(known[ranks.index :: ranks.count])))
        ledger.check()

        def examples(count: int) -> Tensor:
            return ranks.on_main(lambda: _cls_tokens(backbone.vit, opened, engine, count))

        state = run.checkpoints.load(first) if first else None
        trainer = Trainer(config, backbone.vit, engine, examples, state, compositor)
        del state
        monitor = None

        def watch() -> None:
            nonlocal monitor
            console.print(_headline(run, first, engine), *opened.notes, sep="\n")
            log = stack.enter_context(closing(MetricsLogger(run, first, engine.accelerator)))
            monitor = TrainingMonitor(backbone, opened, engine, log)

        ranks.on_main(watch)
        Loop(trainer, run, batches, ledger, monitor).train(first)


@torch.no_grad()
def _cls_tokens(vit: Any, data: TrainingData, engine: Engine, count: int) -> Tensor:
    """(N, D): the backbone's, for about `count` of the crops that the teacher will see."""
    config, device, tokens = replace(engine.config, batch_size=4), engine.device, []
    steps = range(math.ceil(count / (config.batch_size * config.views.teacher.count)))
    batches = Batches(data.corpora, config, 0, 1)
    batches.looks_ahead = False  # no thread may be at work when the loading processes are forked
    for batch in load(batches, steps, 0, device):
        if isinstance(batch, Exception):
            raise batch
        crops = make_views(*batch[:3], config.views, patch_size(vit)).teacher
        with autocast(device, engine.bf16):
            tokens.append(run_vit(vit.to(device).eval(), crops.flatten(0, 1)).cls)
    return torch.cat(tokens).float().cpu()


def _headline(run: Run, first: int, engine: Engine) -> str:
    begins = f"Resuming at step {first}" if first else "Training"
    data = f"{run.corpus['pairs']} pairs"
    if real := run.corpus["real_frames"]:
        data += f" and {real['pairs']} real frames"
    where = f"{engine.ranks.count} x {engine.device.type} ({engine.name})"
    return (
        f"{begins}: {run.config.backbone} on {data}, {where}, {'bf16' if engine.bf16 else 'fp32'}"
    )
