"""The learning rate and the EMA's momentum. Each depends on the step alone, so it has no state."""

import math

from invar.pretrain.config import PretrainConfig


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def lr_factor(config: PretrainConfig, step: int) -> float:
    """The share of the peak learning rate at `step` (from 0): a linear warm-up, then a cosine."""
    warmup = round(config.optim.warmup_share * config.steps)
    if step < warmup:
        return (step + 1) / warmup
    return _cosine(1, config.optim.final_lr_share, (step - warmup) / (config.steps - warmup))


def ema_momentum(config: PretrainConfig, step: int) -> float:
    return _cosine(config.teacher.momentum, 1, step / config.steps)
