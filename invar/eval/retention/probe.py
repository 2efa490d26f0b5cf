"""The interface of a retention probe, and what the probes share."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import numpy as np

from invar._utils.images import read_image
from invar._utils.progress import Advance
from invar.data.real.clips import content_digest
from invar.data.real.recording import Recording
from invar.data.real.sampling import FrameSize, resize_frame, working_frame_size
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.metrics.intervals import Bootstrap

MAX_FILES = 2_000_000

T = TypeVar("T")


@dataclass(frozen=True)
class RetentionConfig:
    """The settings that all retention probes share."""

    split: str = "all"
    """The data to score: "all", or its "val" or "test" half."""
    size: int = 224
    """The side (px) of the square whose area each image is resized to."""
    dense_size: int = 448
    """The same side (px) for depth and label propagation."""
    limit: int = 10_000
    """The most images that a probe is fitted on, and the most that it scores."""

    def in_split(self, groups: Sequence[str], source: Path) -> np.ndarray:
        """Which items are in the split, (N,) bool. Groups alternate between val and test."""
        if self.split == "all":
            return np.ones(len(groups), bool)
        chosen = list(dict.fromkeys(groups))[self.split == "test" :: 2]
        if not chosen:
            raise InvarError(f"{source} is too small to have a test half. Use --split all.")
        return np.isin(groups, chosen)


class DatasetOptions(Protocol):
    """The flags or config fields of these names, which `invar eval retention --help` describes."""

    @property
    def classes(self) -> str | Path | None: ...
    @property
    def depth(self) -> str | Path | None: ...
    @property
    def depth_unit(self) -> float: ...
    @property
    def positions(self) -> str | None: ...
    @property
    def color(self) -> bool: ...


@dataclass(frozen=True)
class ProbeSources:
    """The data that a user has named. Each probe takes what it needs."""

    options: DatasetOptions
    davis: Path | None
    real: Recording | None
    camera: str
    frames: int
    """The most frames that a probe takes from `real`."""


class Probe(ABC):
    """A benchmark of frozen features. Its constructor checks the data, and encodes nothing.

    Attributes:
        inputs: The hashes and settings that determine the metrics.
        files: The picture files that it reads.
        samples: The counts of what is scored.
        progress_total: The total of its progress bar.
    """

    name: ClassVar[str]
    LABELS: ClassVar[Mapping[str, tuple[str, Literal["PERCENT", "CM", "PLAIN"], str]]] = {}
    """Each metric's title, its unit in `report.metric_labels`, and its meaning."""
    warnings: Sequence[str] = ()
    problems: Sequence[str] = ()
    files: Sequence[Path] = ()

    inputs: dict[str, Any]
    samples: dict[str, int]
    progress_total: int

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> "list[Probe]":
        """The probes of this kind that `sources` has data for. Those in `PROBES` define it."""
        return []

    @abstractmethod
    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        """Score one model, and return each metric with its bootstrap resamples."""


def describe_inputs(config: RetentionConfig, files: Iterable[Path]) -> dict[str, Any]:
    """A probe's `inputs`: its settings, and each file's folder and content."""
    files = list(files)
    folders = zlib.crc32(os.fsencode("/".join(path.parent.name for path in files)))
    return asdict(config) | {"files": content_digest(files, folders)}


def evenly(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` evenly spaced items."""
    count = min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def read_whole(path: Path, size: int, patch_size: int) -> np.ndarray:
    """Read an image, resized to about `size` squared pixels and never cropped."""
    pixels = np.asarray(read_image(path, 2 * size))
    shape: FrameSize = working_frame_size((pixels.shape[0], pixels.shape[1]), size, patch_size)
    return resize_frame(pixels, shape, crop=False)
