"""Behavior cloning: one epoch after another, over cached features."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invar.encoder.acceleration import autocast
from invar.errors import InvarError
from invar.policy.config import PolicyConfig
from invar.policy.data import PolicyDataset
from invar.policy.feature_cache import CachedFeatures
from invar.policy.head import PolicyHead, PolicyHeadConfig

HELD_OUT_EVERY = 20  # episodes
WARMUP_STEPS = 100
AVERAGED_SHARE = 0.1  # of the steps so far
SCALE_FRAMES = 32, 1024  # the least and the most that the head's scales are fitted on
SCALE_NUMBERS = 100_000_000  # of their features, which are all in memory at once


class BehaviorCloning:
    """The rate stays level and `average` is kept, so that any epoch is a fair place to stop."""

    def __init__(
        self,
        config: PolicyConfig,
        shape: PolicyHeadConfig,
        data: PolicyDataset,
        features: CachedFeatures | None,
        device: torch.device,
    ) -> None:
        self.config, self.features, self.device = config, features, device
        poses, chunks, held_out = [], [], []
        for number, one in enumerate(data.tracks):
            ahead = np.minimum(one.steps[:, None] + np.arange(config.chunk), len(one.actions) - 1)
            poses.append(one.proprioception[one.steps])
            chunks.append(one.actions[ahead])
            held_out += [number % HELD_OUT_EVERY == 0] * len(one.steps)
        self.poses, self.chunks = (
            torch.tensor(np.concatenate(x), dtype=torch.float32).to(device) for x in (poses, chunks)
        )
        self.train_frames, self.held_frames = (
            np.flatnonzero(np.equal(held_out, x)) for x in (0, 1)
        )

        torch.manual_seed(config.seed)
        self.head = PolicyHead(shape, config.dropout).to(device)
        frames, rng = self.train_frames, np.random.default_rng(0)
        affordable = SCALE_NUMBERS // max(1, shape.cameras * shape.places * shape.dim)
        sample = rng.choice(frames, np.clip(affordable, *SCALE_FRAMES))
        # Clean views alone: in randomized ones every place varies, and none would be passed over.
        patches, _, _ = self._batch(sample, 0 * sample)
        self.head.fit_scales(patches, self.poses[frames], self.chunks[frames])
        self.average = copy.deepcopy(self.head).eval().requires_grad_(False)
        self.optimizer = torch.optim.AdamW(
            self.head.parameters(), config.lr, (0.9, 0.99), 1e-8, config.weight_decay, fused=True
        )

    def epoch(self, number: int) -> float:
        """Each frame once, in one of its views. `number` counts from 1."""
        config, rng = self.config, np.random.default_rng([self.config.seed, number])
        torch.manual_seed(int(rng.integers(2**53)))
        order = rng.permutation(self.train_frames)
        batches, losses = np.array_split(order, -(-len(order) // config.batch_size)), []
        for step, frames in enumerate(batches, (number - 1) * len(batches) + 1):
            self.optimizer.param_groups[0]["lr"] = config.lr * min(1, step / WARMUP_STEPS)
            batch = self._batch(frames, rng.integers(1 + config.draws, size=len(frames)))
            with autocast(self.device, bf16=False):
                loss = self.head.loss(*batch, config.disturbance)
            self.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.head.parameters(), 1)
            self.optimizer.step()
            for kept, new in zip(self.average.parameters(), self.head.parameters(), strict=True):
                kept.lerp_(new.detach(), min(1, 1 / (AVERAGED_SHARE * step)))
            losses.append(loss.detach())
        if not np.isfinite(mean := torch.stack(losses).mean().item()):
            raise InvarError(
                f"The loss became NaN in epoch {number}. Lower --lr, with a new --out."
            )
        return mean

    @torch.no_grad()
    def held_out_loss(self) -> float:
        """On the clean views of episodes that are not trained on."""
        batches = np.array_split(
            self.held_frames, -(-len(self.held_frames) // self.config.batch_size)
        )
        total = sum(len(one) * self.average.loss(*self._batch(one, 0 * one)) for one in batches)
        return float(total) / len(self.held_frames)

    def _batch(self, frames: np.ndarray, views: np.ndarray) -> tuple[Tensor | None, Tensor, Tensor]:
        patches = None
        if self.features:
            patches = torch.from_numpy(self.features.take(frames, views)).to(self.device).float()
        return patches, self.poses[frames], self.chunks[frames]

    def state(self) -> dict[str, Tensor]:
        groups: dict[str, Any] = {
            "head": self.head.state_dict(),
            "average": self.average.state_dict(),
        }
        groups |= {str(index): one for index, one in self.optimizer.state_dict()["state"].items()}
        return {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        self.head.load_state_dict(groups.pop("head"))
        self.average.load_state_dict(groups.pop("average"))
        moments = {int(index): one for index, one in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
