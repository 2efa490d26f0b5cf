"""Behavior cloning: supervised training of the policy head on cached features."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from invar.encoder.acceleration import autocast
from invar.errors import InvarError
from invar.policy.config import PolicyConfig
from invar.policy.data import PolicyDataset
from invar.policy.feature_cache import CachedFeatures
from invar.policy.feature_noise import noise_scale
from invar.policy.head import PolicyHead, PolicyHeadConfig

HELD_OUT_EVERY = 20  # episodes
WARMUP_STEPS = 100
EMA_HORIZON = 0.1  # The EMA's time constant, as a share of the steps so far.
# The head's feature statistics come from a sample of frames, which is in memory all at once.
STATISTICS_FRAME_RANGE = (32, 1024)
STATISTICS_MAX_VALUES = 100_000_000


class BehaviorCloning:
    """Trains a policy head to predict the demonstrations' action chunks, an epoch at a time.

    The learning rate is constant after its warm-up, and `ema_head`, an exponential moving average
    of the weights, is what gets evaluated and saved. Any epoch is therefore a fair place to stop.
    """

    def __init__(
        self,
        config: PolicyConfig,
        head_config: PolicyHeadConfig,
        data: PolicyDataset,
        features: CachedFeatures | None,
        device: torch.device,
    ) -> None:
        self.config = config
        self.features = features
        self.device = device
        self.proprioception = self._concatenate([e.proprioception[e.steps] for e in data.episodes])
        self.chunks = self._concatenate([e.action_chunks(config.chunk) for e in data.episodes])
        frame_counts = [len(episode.steps) for episode in data.episodes]
        is_held_out = np.repeat(np.arange(len(frame_counts)) % HELD_OUT_EVERY == 0, frame_counts)
        self.train_frames = np.flatnonzero(~is_held_out)
        self.held_out_frames = np.flatnonzero(is_held_out)

        with _seeded(config.seed, device):
            self.head = PolicyHead(head_config, config.dropout).to(device)
        self._fit_statistics()
        pooling = self.head.attention
        self.noise = config.disturbance * noise_scale(pooling.varying_share) if pooling else 0.0
        self.ema_head = copy.deepcopy(self.head).eval().requires_grad_(False)
        self.optimizer = torch.optim.AdamW(
            self.head.parameters(), config.lr, (0.9, 0.99), 1e-8, config.weight_decay, fused=True
        )

    def train_epoch(self, epoch: int) -> float:
        """Train on each frame once, in one of its views, and return the mean loss.

        `epoch` counts from 1. It seeds all sampling, so a resumed run repeats an unbroken one.
        """
        rng = np.random.default_rng([self.config.seed, epoch])
        losses = []
        with _seeded(int(rng.integers(2**53)), self.device):
            batches = self._split(rng.permutation(self.train_frames))
            for step, frames in enumerate(batches, (epoch - 1) * len(batches) + 1):
                views = rng.integers(1 + self.config.draws, size=len(frames))
                losses.append(self._train_step(step, frames, views))
        mean_loss = torch.stack(losses).mean().item()
        if not math.isfinite(mean_loss):
            raise InvarError(f"The loss became NaN in epoch {epoch}. Lower --lr, with a new --out.")
        return mean_loss

    @torch.no_grad()
    def held_out_loss(self) -> float:
        """The EMA head's loss on the clean views of the episodes that are not trained on."""
        batches = self._split(self.held_out_frames)
        total = sum(len(frames) * self.ema_head.loss(*self._batch(frames)) for frames in batches)
        return float(total) / len(self.held_out_frames)

    def state_dict(self) -> dict[str, Tensor]:
        """Both heads and the optimizer's moments, as the flat dict that safetensors stores."""
        groups = {"head": self.head.state_dict(), "average": self.ema_head.state_dict()}
        groups |= self.optimizer.state_dict()["state"]
        return {f"{group}/{name}": x for group in groups for name, x in groups[group].items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in state.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        self.head.load_state_dict(groups.pop("head"))
        self.ema_head.load_state_dict(groups.pop("average"))
        moments = {int(index): tensors for index, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def _train_step(self, step: int, frames: np.ndarray, views: np.ndarray) -> Tensor:
        self.optimizer.param_groups[0]["lr"] = self.config.lr * min(1, step / WARMUP_STEPS)
        with autocast(self.device, bf16=False):
            loss = self.head.loss(*self._batch(frames, views), self.noise)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.head.parameters(), 1)
        self.optimizer.step()
        for ema, online in zip(self.ema_head.parameters(), self.head.parameters(), strict=True):
            ema.lerp_(online.detach(), min(1, 1 / (EMA_HORIZON * step)))
        return loss.detach()

    def _fit_statistics(self) -> None:
        sizes = self.head.config
        frames = self.train_frames
        affordable = STATISTICS_MAX_VALUES // max(1, sizes.cameras * sizes.places * sizes.dim)
        count = np.clip(affordable, *STATISTICS_FRAME_RANGE)
        # Only clean views count. In randomized ones every patch varies, so none would be gated off.
        sample = np.random.default_rng(0).choice(frames, count)
        patches = torch.from_numpy(self.features.take(sample, 0)) if self.features else None
        self.head.fit_statistics(patches, self.proprioception[frames], self.chunks[frames])

    def _batch(
        self, frames: np.ndarray, views: np.ndarray | int = 0
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        patches = None
        if self.features:
            patches = torch.from_numpy(self.features.take(frames, views)).to(self.device).float()
        return patches, self.proprioception[frames], self.chunks[frames]

    def _split(self, frames: np.ndarray) -> list[np.ndarray]:
        return np.array_split(frames, math.ceil(len(frames) / self.config.batch_size))

    def _concatenate(self, arrays: list[np.ndarray]) -> Tensor:
        return torch.tensor(np.concatenate(arrays), dtype=torch.float32).to(self.device)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators within the block, and restore them afterwards."""
    if device.type == "cpu":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed GPUs too.
            yield
    else:
        devices = range(torch.get_device_module(device).device_count())
        with torch.random.fork_rng(devices, device_type=device.type):
            torch.manual_seed(seed)
            yield
