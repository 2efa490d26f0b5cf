"""A rank's share of each step's pairs, decoded in worker processes and moved to its device."""

import signal
from collections.abc import Generator, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from invar.data.shards import CorruptDataError, Sample
from invar.data.shards.sample import square
from invar.errors import InvarError
from invar.pretrain.config import PretrainConfig
from invar.pretrain.loader.corrupt import CorruptSample
from invar.pretrain.loader.jitter import jitter
from invar.pretrain.loader.masks import UNKNOWN, foreground_point, part_codes, square_mask
from invar.pretrain.loader.parts import RealFrame
from invar.pretrain.loader.sampler import Draw
from invar.pretrain.loader.sources import DataSource
from invar.pretrain.loader.stream import SampleStream
from invar.pretrain.views import DRAWS_PER_CROP, Masks

FOCUS_SPREAD = 0.25  # of the frame, so that the point in focus may lie anywhere in a crop


class DecodedPair(NamedTuple):
    """One row of a batch."""

    teacher: np.ndarray
    student: np.ndarray
    draws: np.ndarray
    key: str
    parts: np.ndarray | None
    is_real: bool


class Batch(NamedTuple):
    teacher: Tensor  # (B, S, S, 3) uint8: the clean view
    student: Tensor  # (B, S, S, 3) uint8: a randomized one
    draws: Tensor  # (B, views.draws) in [0, 1)
    keys: list[str]
    damage: list[CorruptSample]  # found while reading it
    masks: Masks | None = None  # if the recipe needs them

    def to(self, device: torch.device) -> "Batch":
        teacher, student, draws = (part.to(device, non_blocking=True) for part in self[:3])
        masks = self.masks and Masks(*(part.to(device, non_blocking=True) for part in self.masks))
        return self._replace(teacher=teacher, student=student, draws=draws, masks=masks)


class Batches(Dataset[Batch | InvarError | OSError]):
    looks_ahead = True

    def __init__(
        self, sources: list[DataSource], config: PretrainConfig, rank: int, ranks: int
    ) -> None:
        self.stream, self.config = SampleStream(sources, config.seed), config
        self.places = range(
            config.batch_size * rank // ranks, config.batch_size * (rank + 1) // ranks
        )

    def __getitem__(self, step: int) -> Batch | InvarError | OSError:
        positions = (step * self.config.batch_size + place for place in self.places)
        self.stream.damage = []
        try:
            pairs = list(map(self.pair, positions))
        except (InvarError, OSError) as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        *arrays, keys, parts, is_real = zip(*pairs, strict=True)
        teacher, student, draws = (torch.from_numpy(np.stack(array)) for array in arrays)
        masks = None
        if self.config.needs_masks:
            masks = Masks(torch.from_numpy(np.stack(parts)), torch.tensor(is_real))
        return Batch(teacher, student, draws, list(keys), self.stream.damage, masks)

    def pair(self, position: int) -> DecodedPair:
        if self.looks_ahead:
            self.stream.fetch_ahead(position)
        return self.stream.read(position, partial(self._decode, position=position))

    def still_damaged(self, places: list[list[int]]) -> list[CorruptSample]:
        """Of those that a checkpoint lists, for the user may have repaired some since."""
        self.stream.damage = []
        for source, part, number in places:
            self.stream.read_at(source, part, number, _decode_all)
        return self.stream.damage

    def _decode(self, sample: Sample, position: int) -> DecodedPair:
        views, count = self.config.views, max(sample.draws, 1)
        rng = np.random.default_rng([self.config.seed, Draw.AUGMENTATION, position])
        along, draw = rng.random(), int(rng.integers(count))
        draws, student = rng.random(views.draws, np.float32), sample.randomized(draw)
        sees_clean = self.config.teacher.sees == "clean"
        teacher = sample.clean() if sees_clean else sample.randomized((draw + 1) % count)
        _check_aligned(sample, teacher, student)
        size, anchor = views.frame_size, self.config.anchor
        parts = None
        if self.config.needs_masks:
            parts = np.full((size, size), UNKNOWN, np.int16)
            if (codes := part_codes(sample)) is not None:
                along = self._focus(codes, along, draws, position)
                parts = square_mask(codes, size, along)
        teacher_frame, student_frame = square(teacher, size, along), square(student, size, along)
        if anchor and isinstance(sample, RealFrame) and rng.random() < anchor.jitter:
            student_frame = jitter(student_frame, rng)
        is_real = parts is not None and sample.is_real
        return DecodedPair(teacher_frame, student_frame, draws, sample.key, parts, is_real)

    def _focus(self, codes: np.ndarray, along: float, draws: np.ndarray, position: int) -> float:
        """Move the teacher's crops in `draws` onto the foreground. Returns the square's place."""
        views = self.config.views
        rng = np.random.default_rng([self.config.seed, Draw.FOCUS, position])
        if rng.random() >= views.focus or (point := foreground_point(codes, rng)) is None:
            return along
        side = min(codes.shape)
        slack = np.array(codes.shape[::-1]) - side
        start = (point - side * rng.uniform(0.2, 0.8)).clip(0, slack)
        boxes = draws[1:][: DRAWS_PER_CROP * views.teacher.count].reshape(-1, DRAWS_PER_CROP)
        boxes[:, 2:] = ((point - start) / side + FOCUS_SPREAD * (2 * boxes[:, 2:] - 1)).clip(0, 1)
        return float(start.max() / max(slack.max(), 1))


def _decode_all(sample: Sample) -> None:
    _check_aligned(sample, sample.clean(), *map(sample.randomized, range(max(sample.draws, 1))))


def _check_aligned(sample: Sample, *views: Image.Image) -> None:
    if len({Fraction(*view.size) for view in views}) > 1:
        raise CorruptDataError(f"the images of {sample.key} differ in shape")


def load(
    batches: Batches, steps: range, workers: int, device: torch.device
) -> Generator[Batch | Exception, None, None]:
    """Each step's batch on `device`, or the error that reading it gave."""
    # The loader stays away from accelerate, which would shard it again.
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        collate_fn=_as_it_is,
        generator=torch.Generator(),  # or it draws from the one that heads are made with
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_trainer,
    )
    for batch in _with_errors(loader):
        yield batch.to(device) if isinstance(batch, Batch) else batch


def _with_errors(loader: DataLoader[Any]) -> Iterator[Any]:
    batches: Any = None
    try:
        batches = iter(loader)
        if loader.num_workers:
            # torch's handler would raise in the middle of a step, where nothing can be saved.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        yield from batches
    # A worker that dies while it hands a batch over breaks the socket before torch sees it dead.
    except (RuntimeError, OSError, EOFError) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        yield InvarError(
            f"A loading process failed ({cause}). Lower --workers, "
            "or make /dev/shm larger (Docker's --shm-size), and run the same command again."
        )
    finally:
        # They ignore SIGTERM, so Python would wait at its exit for any that a traceback keeps.
        if batches is not None and loader.num_workers:
            batches._shutdown_workers()


def _as_it_is(batch: object) -> object:
    return batch


def _leave_signals_to_the_trainer(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
