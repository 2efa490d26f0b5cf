"""The shards that a config asks for. Each is a function of the config and its own name alone."""

from dataclasses import dataclass

import numpy as np

from invar.data.shards import SPLITS
from invar.generate.config import RenderConfig

# Bootstrap intervals resample episodes, so a small split gets short episodes instead of few.
MIN_EPISODES = 32
STREAMS = ("physics", "views", "appearance")


@dataclass(frozen=True)
class ShardPlan:
    """Which pairs of a split one shard holds, and the random streams that decide them."""

    split: str
    index: int
    first_pair: int  # Counted within its split.
    count: int
    pairs_per_episode: int

    @property
    def name(self) -> str:
        return f"{self.split}-{self.index:06d}"

    def key(self, index: int) -> str:
        return f"{self.name}-{index:05d}"

    def rng(self, seed: int, stream: str, *indices: int) -> np.random.Generator:
        key = (STREAMS.index(stream), SPLITS.index(self.split), self.index, *indices)
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def split_sizes(config: RenderConfig) -> dict[str, int]:
    held_out = min(max(1, int(config.pairs * config.holdout_share)), config.holdout_limit)
    return {"train": config.pairs - 2 * held_out, "val": held_out, "test": held_out}


def plan_split(config: RenderConfig, split: str, size: int) -> list[ShardPlan]:
    per_shard = config.pairs_per_shard
    per_episode = min(config.pairs_per_episode, max(1, size // MIN_EPISODES))
    return [
        ShardPlan(split, index, first, min(per_shard, size - first), per_episode)
        for index, first in enumerate(range(0, size, per_shard))
    ]


def plan_shards(config: RenderConfig) -> list[ShardPlan]:
    sizes = split_sizes(config)
    return [plan for split in sizes for plan in plan_split(config, split, sizes[split])]


def share_of_job(plans: list[ShardPlan], config: RenderConfig) -> list[ShardPlan]:
    """This job's range of the shards. Together, the jobs' ranges hold each shard once."""
    first, end = (len(plans) * job // config.jobs for job in (config.job, config.job + 1))
    return plans[first:end]
