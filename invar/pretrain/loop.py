"""Step, log, validate and save, until the run ends or has to stop."""

from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from invar._utils.progress import track
from invar.errors import Stopped
from invar.pretrain import diagnostics, schedules, throughput
from invar.pretrain.loader.batches import Batch, Batches, load
from invar.pretrain.loader.corrupt import CorruptSamples
from invar.pretrain.monitor import TrainingMonitor
from invar.pretrain.run import Run
from invar.pretrain.signals import stop_requests
from invar.pretrain.trainer import Trainer


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        run: Run,
        batches: Batches,
        ledger: CorruptSamples,
        monitor: TrainingMonitor | None,
    ) -> None:
        """Only the main rank has a `monitor`."""
        self.monitor = monitor
        self.trainer, self.run, self.batches, self.ledger = trainer, run, batches, ledger
        self.config, self.engine, self.ranks = trainer.config, trainer.engine, trainer.engine.ranks
        self.unlogged: list[dict[str, Tensor]] = []
        self.peak_flops = throughput.peak_flops(self.engine.device, self.engine.bf16)

    def train(self, first: int) -> None:
        config, engine = self.config, self.engine
        self.done = self.saved = first
        self.clock = throughput.Clock()
        steps = range(self.done, config.steps)
        with (
            stop_requests() as stop_requested,
            track("Training", config.steps, self.done, show=self.ranks.is_main) as advance,
            closing(load(self.batches, steps, engine.workers, engine.device)) as loaded,
        ):
            for step, batch in zip(steps, self.clock.timed(loaded), strict=True):
                if problem := self._problem(batch, stop_requested()):
                    self._record(save=True)
                    raise problem
                assert isinstance(batch, Batch)
                self.unlogged.append(self.trainer.step(batch, step))
                self.done = step + 1
                validate = self._due(config.validation.every)
                save = self._due(config.checkpoint_every)
                if validate or save or self.done == 1 or self._due(config.log_every):
                    self._record(save, validate)
                advance(1, self.monitor.note if self.monitor else "")

    def _due(self, every: int) -> bool:
        return self.done % every == 0 or self.done == self.config.steps

    def _problem(self, batch: Batch | Exception, stop: Stopped | None) -> BaseException | None:
        """A signal or a damaged sample may reach one rank only, and all must stop together."""
        mine: list[Any] = [*batch.damage] if isinstance(batch, Batch) else [batch]
        news = self.ranks.gather([*mine, stop] if stop else mine)
        self.ledger.add(item for item in news if not isinstance(item, BaseException))
        if problem := next((item for item in news if isinstance(item, BaseException)), None):
            return problem
        return self.ledger.excess() if news else None

    def _record(self, save: bool, validate: bool = False) -> None:
        """Log a line, and then save: neither a NaN nor a collapse gets past to a checkpoint."""
        score = None
        if self.unlogged:
            row = self._summary() | self._speed()
            weights = {name: self.trainer.weights_of(name) for name in ("student", "teacher")}
            score = self.ranks.on_main(
                lambda: self.monitor.examine(row, weights, validate) if self.monitor else None
            )
            self.unlogged.clear()
        if (save or score is not None) and self.done > self.saved:
            state, damaged = self.trainer.state(), sorted(self.ledger.places)
            facts = {"score": score, "damaged": damaged}
            self.ranks.on_main(lambda: self.run.save(self.done, state, facts))
            self.saved = self.done
            self.clock.lap()  # validating and saving are not part of a step's time

    def _summary(self) -> dict[str, Any]:
        """Means over the steps since the last line. Only here does the host wait for the device."""
        names = list(self.unlogged[0])
        table = torch.stack([torch.stack(list(figures.values())) for figures in self.unlogged])
        table = self.ranks.sum(table).cpu()
        for step, values in enumerate(table.tolist(), self.done - len(table) + 1):
            diagnostics.check_finite(dict(zip(names, values, strict=True)), step, self.engine.bf16)
        return {
            "step": self.done,
            **dict(zip(names, table.mean(dim=0).tolist(), strict=True)),
            "lr": self.config.optim.lr * schedules.lr_share(self.config, self.done - 1),
            "damaged": self.ledger.counts.total(),
            "engine": self.engine.name,
            "ranks": self.ranks.count,
        }

    def _speed(self) -> dict[str, float]:
        seconds, waited = self.clock.lap()
        rate = len(self.unlogged) * self.config.batch_size / seconds
        return {
            "pairs_per_s": rate,
            "flop_utilisation": rate
            * self.trainer.flops_per_pair
            / (self.ranks.count * self.peak_flops),
            "data_wait": max(self.ranks.gather([waited / seconds])),
        }
