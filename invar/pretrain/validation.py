"""Scoring a ViT during training: patch matching, and a linear action probe for each robot."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from invar.corpus import Damaged, Sample
from invar.corpus.sample import centre_square
from invar.metrics.matching import Encode, frame_side, match_across_windows
from invar.metrics.regression import probe_r2
from invar.pretrain.config import ValidationConfig
from invar.pretrain.data.sources import Data
from invar.pretrain.data.stream import Stream
from invar.progress import console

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
        self, data: Data, config: ValidationConfig, patch_size: int, device: torch.device
    ) -> None:
        self.patch_size, self.side = patch_size, frame_side(patch_size)
        self.batch_size, pairs, probe_pairs = DEFAULTS[device.type]
        pairs = pairs if config.pairs is None else config.pairs
        probe_pairs = probe_pairs if config.probe_pairs is None else config.probe_pairs
        stream = Stream(data.held_out, seed=0)
        self.held_out = stream.first(pairs, lambda sample: self._example(sample, True))
        known = [part.damage for source in data.held_out for part in source.parts if part.damage]
        for reason in dict.fromkeys([*known, *(damage.reason for damage in stream.damage)]):
            console.print(f"Skipping damaged validation data: {reason}.")
        self.fitted: list[Example] = []
        if robots := _by_robot(self.held_out):
            candidates = Stream(data.corpora, seed=0).first(probe_pairs, self._example)
            for robot, examples in _by_robot(candidates).items():
                episodes = {example.episode for example in examples}
                if robot in robots and len(examples) >= MIN_PROBE_PAIRS and len(episodes) > 1:
                    self.fitted += examples

    def __call__(self, encoder: Encode) -> dict[str, float]:
        batch_size, hits, tried = self.batch_size, 0, 0
        for clean, randomized, foreground in _stacked(self.held_out, batch_size, 0, 1, 2):
            found, counts = match_across_windows(
                encoder, self.patch_size, clean, randomized, foreground
            )
            hits, tried = hits + int((found & counts).sum()), tried + int(counts.sum())
        scores = {"patch_matching": hits / tried} if tried else {}

        def summaries(examples: list[Example], view: int) -> Tensor:
            encoded = (encoder(frames) for (frames,) in _stacked(examples, batch_size, view))
            return torch.cat([torch.cat([f.cls, f.patches.mean(dim=(1, 2))], -1) for f in encoded])

        # As a policy is: fitted on clean frames, and tried on randomized ones.
        probes: dict[str, float] = {}
        held_out = _by_robot(self.held_out)
        for robot, fitted in _by_robot(self.fitted).items():
            episodes = np.unique([example.episode for example in fitted], return_inverse=True)[1]
            features = summaries(fitted, 0), summaries(held_out[robot], 1)
            if all(each.isfinite().all() for each in features):
                r2 = probe_r2(
                    features[0],
                    _actions(fitted),
                    torch.from_numpy(episodes),
                    features[1],
                    _actions(held_out[robot]),
                )
                probes |= {} if r2 is None else {f"action_probe/{robot}": r2}
        if probes:
            scores |= {"action_probe": float(np.mean(list(probes.values()))), **probes}
        return scores

    def _example(self, sample: Sample, is_held_out: bool = False) -> Example:
        randomized = foreground = None
        if is_held_out:
            randomized = centre_square(sample.randomized(), self.side)
            foreground = np.ones((self.side, self.side), bool)  # without a mask, every patch counts
            with suppress(KeyError, TypeError, ValueError):  # another simulator's kind of mask
                if sample.has_mask:
                    foreground = centre_square(sample.foreground(), self.side) > 127
        record: dict[str, Any] = {}
        with suppress(Damaged):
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


def _by_robot(examples: list[Example]) -> dict[str, list[Example]]:
    robots = defaultdict(list)
    for example in examples:
        if example.action is not None:
            robots[example.robot, len(example.action)].append(example)
    names = [robot for robot, _ in robots]
    return {
        robot if names.count(robot) == 1 else f"{robot}-{length}": own
        for (robot, length), own in robots.items()
    }


def _actions(examples: list[Example]) -> Tensor:
    return torch.from_numpy(np.array([example.action for example in examples]))


def _stacked(examples: list[Any], size: int, *fields: int) -> Iterator[list[Tensor]]:
    for first in range(0, len(examples), size):
        chosen = examples[first : first + size]
        yield [torch.from_numpy(np.stack([each[field] for each in chosen])) for field in fields]
