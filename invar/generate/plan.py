"""The shards that a config asks for. Each is a function of the config and its own name alone."""

from dataclasses import dataclass

import numpy as np

from invar.data.shards import SPLITS
from invar.generate.config import RenderConfig

# Intervals are resampled over episodes, so a small split gets short ones instead of few.
MIN_EPISODES = 32
STREAMS = ("physics", "views", "appearance")


@dataclass(frozen=True)
class ShardPlan:
    split: str
    index: int
    first_pair: int  # within its split
    count: int
    pairs_per_episode: int

    @property
    def name(self) -> str:
        return f"{self.split}-{self.index:06d}"

    def rng(self, seed: int, stream: str, *place: int) -> np.random.Generator:
        key = (STREAMS.index(stream), SPLITS.index(self.split), self.index, *place)
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def split_sizes(config: RenderConfig) -> dict[str, int]:
    held = min(max(1, int(config.pairs * config.holdout_share)), config.holdout_limit)
    return {"train": config.pairs - 2 * held, "val": held, "test": held}


def plan_shards(config: RenderConfig) -> list[ShardPlan]:
    return [
        ShardPlan(
            split,
            index,
            first,
            min(config.pairs_per_shard, size - first),
            min(config.pairs_per_episode, max(1, size // MIN_EPISODES)),
        )
        for split, size in split_sizes(config).items()
        for index, first in enumerate(range(0, size, config.pairs_per_shard))
    ]


def share_of_job(plans: list[ShardPlan], config: RenderConfig) -> list[ShardPlan]:
    """A range of the shards. Together, the jobs' ranges hold each shard once."""
    first, end = (len(plans) * job // config.jobs for job in (config.job, config.job + 1))
    return plans[first:end]
