"""Choosing frames from clips: the reference split, an even sample, and a common size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image, ImageOps

from invar.data.real.clips import Clip
from invar.errors import InvarError

MIN_EPISODES = 3  # With fewer, the bootstrap resamples stretches of time.
STRETCHES = 5  # that each of those episodes is cut into
GAP = 0.04  # of a single clip, dropped between its halves
MIN_FRAMES = 2

FrameSize = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Span:
    """Frames that the bootstrap resamples as one block: an episode, or a stretch of one."""

    clip: Clip
    numbers: Sequence[int]
    name: str


def bootstrap_spans(clips: Sequence[Clip]) -> list[Span]:
    """A span for each clip, or for each stretch of it if there are too few clips to resample."""
    return _split_if_few([Span(clip, range(clip.count), clip.episode) for clip in clips])


def _split_if_few(spans: list[Span]) -> list[Span]:
    if len(spans) >= MIN_EPISODES:
        return spans
    stretches = []
    for span in spans:
        edges = [len(span.numbers) * part // STRETCHES for part in range(STRETCHES + 1)]
        stretches += [
            Span(span.clip, span.numbers[start:stop], f"{span.name} part {part}")
            for part, (start, stop) in enumerate(pairwise(edges))
            if stop > start
        ]
    return stretches


def split_reference(clips: Sequence[Clip]) -> tuple[list[Span], list[Span]]:
    """The reference and the held-out frames: alternate episodes, or the halves of a lone one."""
    if len(clips) > 1:
        return bootstrap_spans(clips[::2]), bootstrap_spans(clips[1::2])
    (clip,) = clips
    if clip.count < MIN_FRAMES:
        raise InvarError(f"{clip.episode} is a single frame. Give a video, or a folder of frames.")
    middle = clip.count // 2
    gap = int(clip.count * GAP / 2)
    halves = range(middle - gap), range(middle + gap, clip.count)
    reference, held_out = (_split_if_few([Span(clip, half, clip.episode)]) for half in halves)
    return reference, held_out


def few_episodes_warning(
    clips: Sequence[Clip], what: str, needed: int = 2 * MIN_EPISODES
) -> str | None:
    """A warning that the intervals are too narrow, if there are fewer clips than `needed`."""
    if len(clips) >= needed:
        return None
    count = "is a single clip" if len(clips) == 1 else f"has only {len(clips)} episodes"
    return (
        f"{what} {count}, so it is split by time. Stretches of time resemble each other, so the "
        f"intervals are too narrow. Give {2 * MIN_EPISODES} episodes or more."
    )


def evenly_spaced(values: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of `values`: the middle one of each of that many equal parts."""
    count = min(limit, len(values))
    return values[(2 * np.arange(count) + 1) * len(values) // (2 * max(count, 1))]


def subsample_spans(spans: Sequence[Span], limit: int) -> list[Span]:
    """Subsample to at most `limit` frames, evenly spaced through all of the spans."""
    starts = np.cumsum([0, *(len(span.numbers) for span in spans)])
    chosen = evenly_spaced(np.arange(starts[-1]), limit)
    per_span = np.split(chosen, chosen.searchsorted(starts[1:-1]))
    return [
        Span(span.clip, [span.numbers[int(index - start)] for index in indices], span.name)
        for span, start, indices in zip(spans, starts, per_span, strict=False)
        if len(indices)
    ]


def span_labels(spans: Sequence[Span]) -> list[str]:
    """For each frame, the name of its span."""
    return [span.name for span in spans for _ in span.numbers]


def decode_spans(spans: Sequence[Span], shape: FrameSize) -> Iterator[np.ndarray]:
    """Decode the spans' frames, and resize them to `shape`."""
    return (resize_frame(frame, shape) for span in spans for frame in span.clip.read(span.numbers))


def native_frame_size(clip: Clip) -> FrameSize:
    height, width, _ = next(clip.read([0])).shape
    return height, width


def working_frame_size(native: FrameSize, size: int, multiple: int = 1) -> FrameSize:
    """A size of about `size` squared pixels in the same proportions, with sides in `multiple`s."""
    scale = size / (native[0] * native[1]) ** 0.5
    height, width = (multiple * max(1, round(side * scale / multiple)) for side in native)
    return height, width


def same_proportions(first: FrameSize, second: FrameSize) -> bool:
    return abs(np.log(first[0] * second[1] / (first[1] * second[0]))) < 0.1


def resize_frame(frame: np.ndarray, shape: FrameSize, crop: bool = True) -> np.ndarray:
    """Resize to `shape`. With `crop`, a frame of other proportions is cropped, not stretched."""
    picture = Image.fromarray(frame)
    size = shape[::-1]
    if not crop or same_proportions((picture.height, picture.width), shape):
        return np.asarray(picture.resize(size, Image.Resampling.BILINEAR))
    return np.asarray(ImageOps.fit(picture, size, Image.Resampling.BILINEAR))
