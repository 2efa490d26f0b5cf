"""Schedules. Each is a function of the step, so resuming has nothing to restore."""

import math

from invar.pretrain.config import PretrainConfig


def cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def lr_share(config: PretrainConfig, step: int) -> float:
    """The share of the peak learning rate at `step`, counting from 0."""
    warmup = round(config.optim.warmup_share * config.steps)
    if step < warmup:
        return (step + 1) / warmup
    return cosine(1, config.optim.final_lr_share, (step - warmup) / (config.steps - warmup))


def teacher_momentum(config: PretrainConfig, step: int) -> float:
    return cosine(config.teacher.momentum, 1, step / config.steps)
