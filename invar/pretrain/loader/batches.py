"""A rank's share of each step's pairs, decoded in worker processes and moved to its device."""

import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from invar._utils import compat
from invar.data.shards import CorruptDataError, Sample
from invar.data.shards.sample import crop_square
from invar.errors import InvarError
from invar.pretrain.config import UNIFORMS_PER_CROP, PretrainConfig
from invar.pretrain.loader.corrupt import CorruptSample
from invar.pretrain.loader.jitter import jitter
from invar.pretrain.loader.masks import UNKNOWN, crop_square_mask, foreground_point, part_ids
from invar.pretrain.loader.real_frames import RealFrame
from invar.pretrain.loader.sampler import LoaderRng
from invar.pretrain.loader.sources import DataSource
from invar.pretrain.loader.stream import SampleStream

FOCUS_SPREAD = 0.25  # of the frame, so that the point in focus may lie anywhere in a crop


class DecodedPair(NamedTuple):
    """One row of a `Batch`."""

    teacher: np.ndarray
    student: np.ndarray
    uniforms: np.ndarray
    key: str
    part_ids: np.ndarray | None
    is_real: bool


class Masks(NamedTuple):
    """What the simulator knows about a batch's frames."""

    part_ids: Tensor  # (B, S, S) int16 part ids
    is_real: Tensor  # (B,): whether the student's frame is a photograph


class Batch(NamedTuple):
    """One rank's pairs for one step, before they are cropped."""

    teacher: Tensor  # (B, S, S, 3) uint8: the clean view
    student: Tensor  # (B, S, S, 3) uint8: a randomized view
    uniforms: Tensor  # (B, views.num_uniforms) in [0, 1), which decide the augmentations
    masks: Masks | None = None  # if the recipe needs them
    keys: Sequence[str] = ()
    corrupt: Sequence[CorruptSample] = ()  # found while reading it

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def split(self, count: int) -> Iterator["Batch"]:
        """Cut the tensors into `count` micro-batches of nearly equal size."""
        for index in range(count):
            yield self._map(partial(_chunk, index=index, count=count))

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        teacher, student, uniforms = map(function, (self.teacher, self.student, self.uniforms))
        masks = self.masks and Masks(*map(function, self.masks))
        return Batch(teacher, student, uniforms, masks, self.keys, self.corrupt)


def _chunk(tensor: Tensor, index: int, count: int) -> Tensor:
    return tensor.tensor_split(count)[index]


class BatchDataset(Dataset[Batch | InvarError | OSError]):
    """A dataset whose item `step` is this rank's batch for that step, or the error in reading it.

    An error is returned, because one raised in a worker would arrive wrapped in a traceback.
    """

    def __init__(
        self,
        sources: list[DataSource],
        config: PretrainConfig,
        rank: int = 0,
        ranks: int = 1,
        prefetch: bool = True,
    ) -> None:
        self.stream = SampleStream(sources, config.seed)
        self.config = config
        self.prefetch = prefetch
        self.rows = range(
            config.batch_size * rank // ranks, config.batch_size * (rank + 1) // ranks
        )

    def __getitem__(self, step: int) -> Batch | InvarError | OSError:
        try:
            results = [self._read(step * self.config.batch_size + row) for row in self.rows]
        except (InvarError, OSError) as error:
            return error
        *arrays, keys, mask, is_real = zip(*(pair for pair, _ in results), strict=True)
        teacher, student, uniforms = (torch.from_numpy(np.stack(array)) for array in arrays)
        masks = None
        if self.config.needs_masks:
            masks = Masks(torch.from_numpy(np.stack(mask)), torch.tensor(is_real))
        corrupt = [sample for _, skipped in results for sample in skipped]
        return Batch(teacher, student, uniforms, masks, list(keys), corrupt)

    def recheck(self, locations: Iterable[Sequence[int]]) -> list[CorruptSample]:
        """Find which of a checkpoint's corrupt samples are still so. Some may be repaired."""
        results = (self.stream.read_at(s, part, i, _decode_all) for s, part, i in locations)
        return [result for result in results if isinstance(result, CorruptSample)]

    def _read(self, position: int) -> tuple[DecodedPair, list[CorruptSample]]:
        if self.prefetch:
            self.stream.prefetch(position)
        return self.stream.read(position, partial(self._decode, position=position))

    def _decode(self, sample: Sample, position: int) -> DecodedPair:
        config = self.config
        size = config.views.frame_size
        rng = np.random.default_rng([config.seed, LoaderRng.AUGMENTATION, position])
        offset = rng.random()  # of the square, along the frame's longer side
        view = int(rng.integers(sample.num_views))
        uniforms = rng.random(config.views.num_uniforms, np.float32)
        student = sample.randomized(view)
        sees_clean = config.teacher.sees == "clean"
        teacher = sample.clean() if sees_clean else sample.randomized((view + 1) % sample.num_views)
        _check_aligned(sample, teacher, student)
        mask = None
        if config.needs_masks:
            mask = np.full((size, size), UNKNOWN, np.int16)
            if (ids := part_ids(sample)) is not None:
                offset = self._focus(ids, offset, uniforms, position)
                mask = crop_square_mask(ids, size, offset)
        teacher_frame = crop_square(teacher, size, offset)
        student_frame = crop_square(student, size, offset)
        if config.anchor and isinstance(sample, RealFrame) and rng.random() < config.anchor.jitter:
            student_frame = jitter(student_frame, rng)
        is_real = mask is not None and sample.is_real
        return DecodedPair(teacher_frame, student_frame, uniforms, sample.key, mask, is_real)

    def _focus(self, ids: np.ndarray, offset: float, uniforms: np.ndarray, position: int) -> float:
        """Move the teacher's crops in `uniforms` to the foreground. Returns the square's offset."""
        views = self.config.views
        rng = np.random.default_rng([self.config.seed, LoaderRng.FOCUS, position])
        point = foreground_point(ids, rng) if rng.random() < views.focus else None
        if point is None:
            return offset
        side = min(ids.shape)
        slack = np.array(ids.shape[::-1]) - side
        start = (point - side * rng.uniform(0.2, 0.8)).clip(0, slack)
        boxes = uniforms[1:][: UNIFORMS_PER_CROP * views.teacher.count].reshape(
            -1, UNIFORMS_PER_CROP
        )
        boxes[:, 2:] = ((point - start) / side + FOCUS_SPREAD * (2 * boxes[:, 2:] - 1)).clip(0, 1)
        return float(start.max() / max(slack.max(), 1))


def _decode_all(sample: Sample) -> None:
    _check_aligned(sample, sample.clean(), *map(sample.randomized, range(sample.num_views)))


def _check_aligned(sample: Sample, *views: Image.Image) -> None:
    if len({Fraction(*view.size) for view in views}) > 1:
        raise CorruptDataError(f"the images of {sample.key} differ in shape")


def load_batches(
    dataset: BatchDataset, steps: range, workers: int, device: torch.device
) -> Generator[Batch | Exception, None, None]:
    """Yield each step's batch on `device`, or the error that reading it gave.

    The loader is kept away from accelerate, which would shard it again.
    """
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        collate_fn=_no_collation,
        generator=torch.Generator(),  # Otherwise it advances the global generator.
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_stop_signals,
    )
    for batch in _with_errors(loader):
        yield batch.to(device) if isinstance(batch, Batch) else batch


def _with_errors(loader: DataLoader[Any]) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            if loader.num_workers:
                stack.enter_context(compat.no_worker_death_handler())
            batches = iter(loader)
            if loader.num_workers:
                # They ignore SIGTERM, so Python would wait at exit for any that a traceback keeps.
                stack.callback(compat.shut_down_workers, batches)
            yield from batches
        # A worker that dies during a handover breaks the socket before torch sees that it is dead.
        except (RuntimeError, OSError, EOFError) as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
            yield InvarError(
                f"A loading process failed ({cause}). Lower --workers, "
                "or make /dev/shm larger (Docker's --shm-size), and run the same command again."
            )


def _no_collation(batch: object) -> object:
    return batch


def _ignore_stop_signals(_: int) -> None:
    """The training process handles them, and saves before it ends its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
