"""Scoring a ViT during training: patch matching, and a linear action probe for each robot."""

from collections import defaultdict
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from invar._utils.progress import console
from invar.data.shards import CorruptDataError, Sample
from invar.data.shards.sample import center_square
from invar.metrics.matching import Encode, frame_side, match_across_windows
from invar.metrics.regression import probe_r2
from invar.pretrain.config import ValidationConfig
from invar.pretrain.loader.sources import TrainingData
from invar.pretrain.loader.stream import SampleStream

DEFAULTS = {"cpu": (8, 48, 96), "cuda": (128, 1024, 4096)}  # batch size, pairs, probe pairs
MIN_PROBE_PAIRS = 8


class ValidationPair(NamedTuple):
    """A decoded sample, cut to the size that validation uses."""

    clean: np.ndarray  # (S, S, 3) uint8
    randomized: np.ndarray | None  # for val pairs only
    foreground: np.ndarray | None  # (S, S) bool
    robot: str
    episode: str
    action: np.ndarray | None


class Validator:
    """The validation metrics, on pairs that are held in memory and do not depend on the seed."""

    def __init__(
        self, data: TrainingData, config: ValidationConfig, patch_size: int, device: torch.device
    ) -> None:
        self.patch_size = patch_size
        self.side = frame_side(patch_size)
        self.batch_size, pairs, probe_pairs = DEFAULTS[device.type]
        pairs = pairs if config.pairs is None else config.pairs
        probe_pairs = probe_pairs if config.probe_pairs is None else config.probe_pairs
        stream = SampleStream(data.val_splits, seed=0)
        self.val, corrupt = stream.first(pairs, lambda sample: self._decode(sample, is_val=True))
        known = [part.damage for source in data.val_splits for part in source.parts if part.damage]
        for reason in dict.fromkeys([*known, *(sample.reason for sample in corrupt)]):
            console.print(f"Skipping damaged validation data: {reason}.")
        # Each robot's probe has train pairs to be fitted on, and val pairs to be scored on.
        self.probes: dict[str, tuple[list[ValidationPair], list[ValidationPair]]] = {}
        if val := _by_robot(self.val):
            candidates, _ = SampleStream(data.train_splits, seed=0).first(probe_pairs, self._decode)
            for (robot, size), train in sorted(_by_robot(candidates).items()):
                episodes = {pair.episode for pair in train}
                if (robot, size) in val and len(train) >= MIN_PROBE_PAIRS and len(episodes) > 1:
                    name = f"{robot}-{size}" if robot in self.probes else robot
                    self.probes[name] = train, val[robot, size]

    def __call__(self, encode: Encode) -> dict[str, float]:
        correct = total = 0
        for start in range(0, len(self.val), self.batch_size):
            pairs = self.val[start : start + self.batch_size]
            columns = zip(*((p.clean, p.randomized, p.foreground) for p in pairs), strict=True)
            frames = [torch.from_numpy(np.stack(column)) for column in columns]
            matched, counted = match_across_windows(encode, self.patch_size, *frames)
            correct += int((matched & counted).sum())
            total += int(counted.sum())
        scores = {"patch_matching": correct / total} if total else {}
        r2s = {robot: self._probe(encode, *pairs) for robot, pairs in self.probes.items()}
        probes = {robot: r2 for robot, r2 in r2s.items() if r2 is not None}
        scores |= {f"action_probe/{robot}": r2 for robot, r2 in probes.items()}
        # The mean is weighted, or a rare robot's noise would pick the checkpoint.
        sizes = [len(self.probes[robot][1]) for robot in probes]
        return scores | ({"action_probe": fmean(probes.values(), sizes)} if probes else {})

    def _probe(
        self, encode: Encode, train: list[ValidationPair], val: list[ValidationPair]
    ) -> float | None:
        """R² of a linear probe that, like a policy, is fitted on clean and tested on randomized."""

        def embed(frames: list[Any]) -> Tensor:
            rows = []
            for start in range(0, len(frames), self.batch_size):
                batch = encode(torch.from_numpy(np.stack(frames[start : start + self.batch_size])))
                rows.append(torch.cat([batch.cls, batch.patches.mean(dim=(1, 2))], -1))
            return torch.cat(rows)

        _, episodes = np.unique([pair.episode for pair in train], return_inverse=True)
        return probe_r2(
            embed([pair.clean for pair in train]),
            torch.from_numpy(np.array([pair.action for pair in train])),
            torch.from_numpy(episodes),
            embed([pair.randomized for pair in val]),
            torch.from_numpy(np.array([pair.action for pair in val])),
        )

    def _decode(self, sample: Sample, is_val: bool = False) -> ValidationPair:
        randomized = foreground = None
        if is_val:
            randomized = center_square(sample.randomized(), self.side)
            foreground = np.ones((self.side, self.side), bool)  # With no mask, every patch counts.
            with suppress(KeyError, TypeError, ValueError):  # another simulator's kind of mask
                if sample.has_mask:
                    foreground = center_square(sample.foreground(), self.side) > 127
        record: dict[str, Any] = {}
        with suppress(CorruptDataError):
            record = sample.record
        robot = str(record.get("robot", "robot"))
        episode = str(record.get("episode", sample.key))
        clean = center_square(sample.clean(), self.side)
        return ValidationPair(clean, randomized, foreground, robot, episode, _action(record))


def _action(record: dict[str, Any]) -> np.ndarray | None:
    with suppress(KeyError, TypeError, ValueError):
        action = np.array(record["action"], float)
        if action.ndim == 1 and len(action) and np.isfinite(action).all():
            return action
    return None


def _by_robot(pairs: list[ValidationPair]) -> dict[tuple[str, int], list[ValidationPair]]:
    """Group by robot and by the action's length, since samples may not name their robot."""
    robots = defaultdict(list)
    for pair in pairs:
        if pair.action is not None:
            robots[pair.robot, len(pair.action)].append(pair)
    return robots
