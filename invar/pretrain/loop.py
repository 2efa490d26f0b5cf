"""`invar pretrain`: set a run up or resume it, then step, log and save until it ends."""

import math
import time
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor

from invar.corpus import Corpus
from invar.encoder.loading import load_backbone
from invar.encoder.vit import patch_size
from invar.errors import InvarError
from invar.folders import check_free, claim
from invar.pretrain import engine, schedules
from invar.pretrain.config import PretrainConfig
from invar.pretrain.log import Log
from invar.pretrain.run import RUN, Run
from invar.pretrain.stream import Batch, Batches, stream
from invar.pretrain.trainer import Trainer
from invar.progress import console, track


def pretrain(config: PretrainConfig, data: Path, out: Path) -> None:
    """Train to the last step. A signal saves a checkpoint, and then raises KeyboardInterrupt."""
    corpus = Corpus.open(data)
    accelerator = engine.start(config)
    with ExitStack() as stack:
        stack.callback(accelerator.end_training)
        ranks = engine.Ranks(accelerator)
        ranks.on_main(lambda: check_free(out, RUN, "run"))
        backbone = load_backbone(config.backbone)
        config.views.check_fits(patch_size(backbone.vit))
        run = Run.describe(out, config, corpus, backbone)

        def open_run() -> int:
            stack.enter_context(claim(out, RUN, "run"))
            return run.start_or_resume()

        first = ranks.on_main(open_run)
        if accelerator.is_main_process:
            console.print(_headline(run, first, accelerator))
        if first == config.steps:
            return
        trainer = Trainer(config, backbone.vit, accelerator)
        if first:
            trainer.restore(run.load(first))
        log = stack.enter_context(closing(Log(out, first))) if accelerator.is_main_process else None
        _train(trainer, ranks, run, corpus, first, log)


def _headline(run: Run, first: int, accelerator: Accelerator) -> str:
    if first == run.config.steps:
        return f"{run.folder} has already finished its {first} steps."
    return (
        f"{f'Resuming at step {first}' if first else 'Training'}: {run.config.backbone} on "
        f"{run.corpus['pairs']} pairs, {accelerator.num_processes} x {accelerator.device.type}, "
        f"{'bf16' if accelerator.mixed_precision == 'bf16' else 'fp32'}"
    )


def _train(
    trainer: Trainer, ranks: engine.Ranks, run: Run, corpus: Corpus, first: int, log: Log | None
) -> None:
    config, accelerator = trainer.config, trainer.accelerator
    batches = Batches(corpus, config, accelerator.process_index, accelerator.num_processes)
    workers = engine.default_workers(accelerator) if config.workers is None else config.workers
    steps = range(first, config.steps)
    recent: list[dict[str, Tensor]] = []
    since, saved = time.perf_counter(), first

    def record(done: int, save: bool) -> None:
        nonlocal since, saved
        if recent:
            values = _summarise(trainer, recent, done - 1, time.perf_counter() - since)
            advance(0, f"loss {values['loss']:.3f}")
            if log:
                log.write(done, values)
        if save and done > saved:
            ranks.on_main(lambda: run.save(done, trainer.state()))
            saved = done
        recent.clear()
        since = time.perf_counter()

    with (
        engine.stop_requests() as stop_requested,
        track("Training", config.steps, first, show=ranks.is_main) as advance,
        closing(stream(batches, steps, workers, accelerator.device)) as loaded,
    ):
        for step, batch in zip(steps, loaded, strict=True):
            # A signal or a damaged sample may reach one rank only, and all must stop together.
            interrupt = KeyboardInterrupt() if stop_requested.is_set() else None
            if problem := ranks.first(batch if isinstance(batch, Exception) else interrupt):
                record(step, save=True)
                raise problem
            assert isinstance(batch, Batch)
            recent.append(trainer.step(batch, step))
            done = step + 1
            save = done == config.steps or done % config.checkpoint_every == 0
            if save or done == 1 or done % config.log_every == 0:
                record(done, save)
            advance()


def _summarise(
    trainer: Trainer, recent: list[dict[str, Tensor]], step: int, seconds: float
) -> dict[str, float]:
    """Means over the ranks and the steps since the last line. No NaN gets past to a checkpoint."""
    config = trainer.config
    table = torch.stack([torch.stack(list(row.values())) for row in recent])
    means = trainer.accelerator.reduce(table.mean(dim=0), "mean").tolist()
    if not all(map(math.isfinite, means)):
        raise InvarError(
            f"The loss or its gradient became NaN or infinite by step {step + 1}. Earlier "
            "checkpoints are kept. Start a new run with a lower --optim.lr, or --precision fp32."
        )
    return dict(zip(recent[0], means, strict=True)) | {
        "lr": config.optim.lr * schedules.lr_share(config, step),
        "pairs_per_s": len(recent) * config.batch_size / seconds,
        "ranks": trainer.accelerator.num_processes,
    }
