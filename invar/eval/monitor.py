"""Out-of-distribution detection at run time, by k-NN distance to reference frames."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from invar._utils.files import Format, atomic
from invar._utils.folders import sole_file_writer
from invar.encoder import Encoder, Features
from invar.encoder.frames import channels_first
from invar.encoder.vit import weights_hash
from invar.errors import InvarError
from invar.metrics.ood import knn_distance, mean_token

MIN_FRAMES = 10
MAX_FRAMES = 50_000
SEGMENTS = 5  # A single episode is cut into this many, to hold out one at a time.
BATCH_SIZE = 16


class MonitorMetadata(TypedDict):
    """A saved monitor's JSON header: its encoder's hash, its patch grid and its threshold."""

    weights: str
    grid: list[int]
    threshold: float
    sha256: NotRequired[str]
    """The hash of the reference tokens, the grid and the threshold."""


FORMAT = Format[MonitorMetadata]("monitor", 1, ("weights", "grid", "threshold"))


class Reading(NamedTuple):
    """A monitor's output for each frame."""

    score: Tensor
    """(...): the mean cosine distance to the five nearest reference frames."""
    unfamiliar: Tensor
    """(...) bool: whether that is over the monitor's threshold."""


class Monitor:
    """Flags frames that are unlike its reference frames. Make one with `fit` or `load`.

    Attributes:
        threshold: The score above which a frame is unfamiliar. You may set it.
    """

    def __init__(
        self, encoder: Encoder, reference: Tensor, grid: list[int], threshold: float
    ) -> None:
        self._encoder = encoder
        self._reference = reference
        self._grid = grid
        self.threshold = threshold

    @classmethod
    def fit(cls, encoder: Encoder, episodes: Iterable[Any], false_alarms: float = 0.05) -> Self:
        """Learn what one camera usually sees.

        Args:
            encoder: From `invar.load`.
            episodes: Each one's frames, (T, H, W, 3) or (T, 3, H, W). Frames given one by one,
                or as one array, are a single episode, which is cut by time.
            false_alarms: The share of frames that are flagged when each reference episode is
                scored against the others. It sets the threshold.
        """
        if not 0 <= false_alarms < 1:
            raise InvarError(f"false_alarms is {false_alarms}. Give a share, such as 0.05.")
        tokens = []
        grid = None
        episode_ids: list[int] = []
        for episode, frames in _batches(episodes):
            if len(episode_ids) + len(frames) > MAX_FRAMES:
                raise InvarError(f"There are over {MAX_FRAMES} reference frames. Keep every nth.")
            features = encoder(frames)
            grid = _same_grid(features, grid)
            tokens.append(mean_token(*features))
            episode_ids += [episode] * len(frames)
        if grid is None or len(episode_ids) < MIN_FRAMES:
            raise InvarError(f"Give {MIN_FRAMES} or more reference frames, not {len(episode_ids)}.")
        reference = torch.cat(tokens)
        groups = torch.tensor(episode_ids)
        if len(groups.unique()) == 1:
            groups = torch.arange(len(episode_ids)) * SEGMENTS // len(episode_ids)
        scores = [
            knn_distance(reference[groups == group], reference[groups != group])
            for group in groups.unique()
        ]
        return cls(encoder, reference, grid, torch.cat(scores).quantile(1 - false_alarms).item())

    def __call__(self, frames: Any) -> Reading:
        """Score frames, or the `Features` that the policy already has of them."""
        features = frames if isinstance(frames, Features) else self._encoder(frames)
        _same_grid(features, self._grid)
        tokens = mean_token(*features)
        self._reference = self._reference.to(tokens.device)
        # Distances are around 0.01, which half precision cannot resolve.
        with torch.autocast(tokens.device.type, enabled=False):
            score = knn_distance(tokens.reshape(-1, tokens.shape[-1]), self._reference)
        score = score.view(tokens.shape[:-1])
        return Reading(score, score > self.threshold)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new safetensors file."""
        file = Path(path).expanduser()
        metadata = MonitorMetadata(
            weights=weights_hash(self._encoder.vit),
            grid=self._grid,
            threshold=float(self.threshold),
            sha256=self._content_hash(),
        )
        header = {"invar": json.dumps(FORMAT.stamp(metadata))}
        content = save({"reference": self._reference.cpu()}, header)
        with sole_file_writer(file, "path"):
            if file.exists():
                raise InvarError(f"{file} already exists. Save to a new file, or delete it.")
            with atomic(file) as partial:
                partial.write_bytes(content)

    @classmethod
    def load(cls, path: str | os.PathLike[str], encoder: Encoder) -> Self:
        """Open a saved monitor, with the encoder that it was fitted with."""
        path = Path(path).expanduser()
        try:
            with safe_open(path, "pt") as file:
                metadata = FORMAT.check(json.loads(file.metadata()["invar"]), path)
                reference = file.get_tensor("reference")
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            raise InvarError(f"{path} is not a saved monitor. Check the path, or refit.") from None
        if metadata["weights"] != weights_hash(encoder.vit):
            raise InvarError(f"{path} was fitted with another encoder. Load that one, or refit.")
        monitor = cls(encoder, reference, metadata["grid"], metadata["threshold"])
        is_changed = "sha256" in metadata and metadata["sha256"] != monitor._content_hash()
        if is_changed or not reference.any(dim=-1).all():
            raise InvarError(f"{path} is damaged. Restore it from a copy, or refit.")
        return monitor

    def _content_hash(self) -> str:
        digest = hashlib.sha256(f"{self._grid} {float(self.threshold)}".encode())
        digest.update(self._reference.float().cpu().numpy().tobytes())
        return digest.hexdigest()


def _batches(episodes: Iterable[Any]) -> Iterator[tuple[int, Tensor]]:
    """Yield (episode number, frames). Frames that come one by one all belong to episode -1."""
    for number, episode in enumerate(episodes):
        frames = channels_first(episode)
        if frames.ndim == 3:
            yield -1, frames[None]
        else:
            yield from ((number, part) for part in frames.flatten(0, -4).split(BATCH_SIZE))


def _same_grid(features: Features, expected: list[int] | None) -> list[int]:
    rows, columns = grid = list(features.patches.shape[-3:-1])
    if expected and grid != expected:
        raise InvarError(
            f"These frames are {rows}x{columns} patches, and the reference frames were "
            f"{expected[0]}x{expected[1]}. Resize them all alike."
        )
    return grid
