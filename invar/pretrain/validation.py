"""Scoring a ViT during training: patch matching, and a linear action probe for each robot."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from invar._utils.progress import console
from invar.data.shards import CorruptDataError, Sample
from invar.data.shards.sample import centre_square
from invar.metrics.matching import Encode, frame_side, match_across_windows
from invar.metrics.regression import probe_r2
from invar.pretrain.config import ValidationConfig
from invar.pretrain.loader.sources import TrainingData
from invar.pretrain.loader.stream import SampleStream

DEFAULTS = {"cpu": (8, 48, 96), "cuda": (128, 1024, 4096)}  # batch size, pairs, probe pairs
MIN_PROBE_PAIRS = 8


class Example(NamedTuple):
    clean: np.ndarray  # (S, S, 3) uint8
    randomized: np.ndarray | None  # for val pairs only
    foreground: np.ndarray | None  # (S, S) bool
    robot: str
    episode: str
    action: np.ndarray | None


class Validation:
    """It takes the same pairs whatever the run's seed, and holds them in memory."""

    def __init__(
        self, data: TrainingData, config: ValidationConfig, patch_size: int, device: torch.device
    ) -> None:
        self.patch_size, self.side = patch_size, frame_side(patch_size)
        self.batch_size, pairs, probe_pairs = DEFAULTS[device.type]
        pairs = pairs if config.pairs is None else config.pairs
        probe_pairs = probe_pairs if config.probe_pairs is None else config.probe_pairs
        stream = SampleStream(data.held_out, seed=0)
        self.held_out = stream.first(pairs, lambda sample: self._example(sample, True))
        known = [part.damage for source in data.held_out for part in source.parts if part.damage]
        for reason in dict.fromkeys([*known, *(damage.reason for damage in stream.damage)]):
            console.print(f"Skipping damaged validation data: {reason}.")
        self.probes: dict[str, tuple[list[Example], list[Example]]] = {}  # to fit, and to score
        if scored := _by_robot(self.held_out):
            candidates = SampleStream(data.whole, seed=0).first(probe_pairs, self._example)
            for (robot, size), fitted in sorted(_by_robot(candidates).items()):
                episodes = {example.episode for example in fitted}
                if (robot, size) in scored and len(fitted) >= MIN_PROBE_PAIRS and len(episodes) > 1:
                    name = f"{robot}-{size}" if robot in self.probes else robot
                    self.probes[name] = fitted, scored[robot, size]

    def __call__(self, encode: Encode) -> dict[str, float]:
        hits = tried = 0
        for frames in self._batches(self.held_out, "clean", "randomized", "foreground"):
            found, counted = match_across_windows(encode, self.patch_size, *frames)
            hits, tried = hits + int((found & counted).sum()), tried + int(counted.sum())
        scores = {"patch_matching": hits / tried} if tried else {}
        probes, sizes = [], []
        for robot, (fitted, scored) in self.probes.items():
            if (r2 := self._probe(encode, fitted, scored)) is not None:
                scores[f"action_probe/{robot}"] = r2
                probes.append(r2)
                sizes.append(len(scored))  # or a rare robot's noise would pick the checkpoint
        return scores | ({"action_probe": fmean(probes, sizes)} if probes else {})

    def _probe(self, encode: Encode, fitted: list[Example], scored: list[Example]) -> float | None:
        """As a policy is: fitted on clean frames, and tried on randomized ones."""

        def table(examples: list[Example], view: str) -> tuple[Tensor, Tensor]:
            encoded = (encode(frames) for (frames,) in self._batches(examples, view))
            rows = [torch.cat([each.cls, each.patches.mean(dim=(1, 2))], -1) for each in encoded]
            return torch.cat(rows), torch.from_numpy(np.array([each.action for each in examples]))

        _, episodes = np.unique([example.episode for example in fitted], return_inverse=True)
        (features, actions), new = table(fitted, "clean"), table(scored, "randomized")
        return probe_r2(features, actions, torch.from_numpy(episodes), *new)

    def _batches(self, examples: list[Example], *fields: str) -> Iterator[list[Tensor]]:
        for first in range(0, len(examples), self.batch_size):
            chosen = examples[first : first + self.batch_size]
            yield [torch.from_numpy(np.stack([getattr(e, f) for e in chosen])) for f in fields]

    def _example(self, sample: Sample, is_held_out: bool = False) -> Example:
        randomized = foreground = None
        if is_held_out:
            randomized = centre_square(sample.randomized(), self.side)
            foreground = np.ones((self.side, self.side), bool)  # without a mask, every patch counts
            with suppress(KeyError, TypeError, ValueError):  # another simulator's kind of mask
                if sample.has_mask:
                    foreground = centre_square(sample.foreground(), self.side) > 127
        record: dict[str, Any] = {}
        with suppress(CorruptDataError):
            record = sample.record
        robot, episode = str(record.get("robot", "robot")), str(record.get("episode", sample.key))
        clean = centre_square(sample.clean(), self.side)
        return Example(clean, randomized, foreground, robot, episode, _action(record))


def _action(record: dict[str, Any]) -> np.ndarray | None:
    with suppress(KeyError, TypeError, ValueError):
        action = np.array(record["action"], float)
        if action.ndim == 1 and len(action) and np.isfinite(action).all():
            return action
    return None


def _by_robot(examples: list[Example]) -> dict[tuple[str, int], list[Example]]:
    """And by the action's length, for samples that do not name their robot."""
    robots = defaultdict(list)
    for example in examples:
        if example.action is not None:
            robots[example.robot, len(example.action)].append(example)
    return robots
