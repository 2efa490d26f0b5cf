"""The training loop: step, log, validate and save, until the run ends or has to stop."""

from contextlib import closing
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invar._utils.progress import track
from invar.errors import Stopped
from invar.pretrain import schedules, throughput
from invar.pretrain.checkpoints import Checkpoints, State
from invar.pretrain.diagnostics import CollapseDetector, check_finite
from invar.pretrain.loader.batches import Batch, BatchDataset, load_batches
from invar.pretrain.loader.corrupt import CorruptSample, CorruptSamples
from invar.pretrain.logger import LogRecord, MetricsLogger
from invar.pretrain.method import SelfDistillation
from invar.pretrain.monitor import TrainingMonitor
from invar.pretrain.signals import stop_requests


@dataclass(frozen=True)
class Observers:
    """What the main rank passes each log record through, in this order."""

    monitor: TrainingMonitor
    logger: MetricsLogger
    collapse_detector: CollapseDetector

    def observe(self, record: LogRecord, weights: State, validate: bool) -> float | None:
        """Returns the validation score that ranks this checkpoint, if there is one."""
        metrics, score = self.monitor.measure(record.step, weights, validate)
        record = replace(record, metrics=record.metrics | metrics)
        self.logger.write(record)
        self.collapse_detector.check(record)
        return score


@dataclass
class TrainingLoop:
    """One rank's loop over the steps of a run."""

    method: SelfDistillation
    checkpoints: Checkpoints
    corrupt: CorruptSamples
    observers: Observers | None
    """Only the main rank has them."""
    flops_per_pair: float
    steps_done: int

    def __post_init__(self) -> None:
        self.config = self.method.config
        self.engine = self.method.engine
        self.ranks = self.engine.ranks
        self.steps_saved = self.steps_done
        self.unlogged: list[dict[str, Tensor]] = []
        self.peak_flops = throughput.peak_flops(self.engine.device, self.engine.bf16)
        self.timer = throughput.StepTimer()

    def train(self, dataset: BatchDataset) -> None:
        config = self.config
        steps = range(self.steps_done, config.steps)
        with (
            stop_requests() as stop_requested,
            track("Training", config.steps, self.steps_done, show=self.ranks.is_main) as advance,
            closing(
                load_batches(dataset, steps, self.engine.workers, self.engine.device)
            ) as batches,
        ):
            for step, batch in zip(steps, self.timer.timed(batches), strict=True):
                if error := self._reason_to_stop(batch, stop_requested()):
                    self._log_and_save(save=True)
                    raise error
                assert isinstance(batch, Batch)
                self.unlogged.append(self.method.step(batch, step))
                self.steps_done = step + 1
                validate = self._is_due(config.validation.every)
                save = self._is_due(config.checkpoint_every)
                record = None
                if validate or save or step == 0 or self._is_due(config.log_every):
                    record = self._log_and_save(save, validate)
                advance(1, f"loss {record.metrics['loss']:.3f}" if record else "")

    def _is_due(self, every: int) -> bool:
        return self.steps_done % every == 0 or self.steps_done == self.config.steps

    def _reason_to_stop(
        self, batch: Batch | Exception, stop: Stopped | None
    ) -> BaseException | None:
        """A signal or a corrupt sample may reach one rank only, and all must stop together."""
        local: list[CorruptSample | BaseException]
        local = [*batch.corrupt] if isinstance(batch, Batch) else [batch]
        events = self.ranks.gather([*local, stop] if stop else local)
        self.corrupt.add(event for event in events if isinstance(event, CorruptSample))
        errors = [event for event in events if isinstance(event, BaseException)]
        if errors:
            return errors[0]
        return self.corrupt.excess() if events else None

    def _log_and_save(self, save: bool, validate: bool = False) -> LogRecord | None:
        """Logging comes first, so that neither a NaN nor a collapse reaches a checkpoint."""
        record = score = None
        if self.unlogged:
            record = self._summarize()
            weights = self.method.weights()
            score = self.ranks.on_main(
                lambda: (
                    self.observers.observe(record, weights, validate) if self.observers else None
                )
            )
            self.unlogged.clear()
        if (save or score is not None) and self.steps_done > self.steps_saved:
            state = self.method.state()
            damaged = sorted(self.corrupt.locations)
            self.ranks.on_main(
                lambda: self.checkpoints.save(self.steps_done, state, score, damaged)
            )
            self.ranks.on_main(lambda: self.checkpoints.prune(self.config.keep_checkpoints))
            self.steps_saved = self.steps_done
            self.timer.lap()  # Validating and saving are not part of a step's time.
        return record

    def _summarize(self) -> LogRecord:
        """Average the steps since the last record. Only here does the host wait for the device."""
        names = list(self.unlogged[0])
        table = torch.stack([torch.stack(list(metrics.values())) for metrics in self.unlogged])
        table = self.ranks.sum(table).cpu()
        for step, values in enumerate(table.tolist(), self.steps_done - len(table) + 1):
            check_finite(dict(zip(names, values, strict=True)), step, self.engine.bf16)
        seconds, waited = self.timer.lap()
        rate = len(table) * self.config.batch_size / seconds
        metrics = {
            **dict(zip(names, table.mean(dim=0).tolist(), strict=True)),
            "lr": self.config.optim.lr * schedules.lr_factor(self.config, self.steps_done - 1),
            "damaged": self.corrupt.counts.total(),
            "pairs_per_s": rate,
            "flop_utilisation": rate * self.flops_per_pair / (self.ranks.count * self.peak_flops),
            "data_wait": max(self.ranks.gather([waited / seconds])),
        }
        return LogRecord(self.steps_done, self.engine.name, self.ranks.count, metrics)
