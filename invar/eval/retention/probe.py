"""What every read of retention is, and what they share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from invar._utils.images import read_image
from invar._utils.progress import Advance
from invar.data.real.sampling import FrameSize, fit, working_shape
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.metrics.intervals import Bootstrap

MAX_FILES = 2_000_000

T = TypeVar("T")


@dataclass(frozen=True)
class RetentionConfig:
    split: str = "all"
    size: int = 224
    dense_size: int = 448
    limit: int = 10_000

    def in_split(self, groups: Sequence[str], source: Path) -> np.ndarray:
        """(N,) bool. Val and test take turns at the groups, in the order in which they come."""
        if self.split == "all":
            return np.ones(len(groups), bool)
        chosen = list(dict.fromkeys(groups))[self.split == "test" :: 2]
        if not chosen:
            raise InvarError(f"{source} is too small to have a test half. Use --split all.")
        return np.isin(groups, chosen)


class Probe(ABC):
    """Opening one checks its data. Nothing is encoded until `measure`."""

    name: ClassVar[str]
    warnings: Sequence[str] = ()
    problems: Sequence[str] = ()

    inputs: dict[str, Any]  # all that decides the figures
    samples: dict[str, Any]  # how much is scored
    work: int  # calls of `advance`

    @abstractmethod
    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]: ...


def describe(settings: RetentionConfig, files: Iterable[Path]) -> dict[str, Any]:
    """By names and sizes, since there may be a million files."""
    listing = "".join(f"{path.parent.name}/{path.name} {path.stat().st_size}" for path in files)
    digest = hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]
    return asdict(settings) | {"files": digest}


def evenly(items: Sequence[T], limit: int) -> list[T]:
    count = min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def read_whole(path: Path, size: int, patch_size: int) -> np.ndarray:
    """At about `size` squared pixels, and never cropped."""
    pixels = np.asarray(read_image(path, 2 * size))
    shape: FrameSize = working_shape((pixels.shape[0], pixels.shape[1]), size, patch_size)
    return fit(pixels, shape, crop=False)
