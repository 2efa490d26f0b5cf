"""Choosing frames from clips: the reference split, an even sample, and a common size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image, ImageOps

from invar.data.real.clips import Clip
from invar.errors import InvarError

MIN_EPISODES = 3  # with fewer, intervals resample stretches of time
STRETCHES = 5
GAP = 0.04  # of a single clip, dropped between its halves
MIN_FRAMES = 2

FrameSize = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Span:
    """Frames that an interval takes or leaves together: an episode, or a stretch of one."""

    clip: Clip
    numbers: Sequence[int]
    name: str


def spans_of(clips: Sequence[Clip]) -> list[Span]:
    return _enough([Span(clip, range(clip.count), clip.episode) for clip in clips])


def _enough(spans: list[Span]) -> list[Span]:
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
        return spans_of(clips[::2]), spans_of(clips[1::2])
    (clip,) = clips
    if clip.count < MIN_FRAMES:
        raise InvarError(f"{clip.episode} is a single frame. Give a video, or a folder of frames.")
    middle, gap = clip.count // 2, int(clip.count * GAP / 2)
    halves = range(middle - gap), range(middle + gap, clip.count)
    reference, held_out = (_enough([Span(clip, half, clip.episode)]) for half in halves)
    return reference, held_out


def caveat(clips: Sequence[Clip], what: str, needed: int = 2 * MIN_EPISODES) -> str | None:
    """What few episodes do to the figures."""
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


def thin(spans: Sequence[Span], limit: int) -> list[Span]:
    """At most `limit` frames, evenly spaced through all of them."""
    starts = np.cumsum([0, *(len(span.numbers) for span in spans)])
    places = evenly_spaced(np.arange(starts[-1]), limit)
    shares = np.split(places, places.searchsorted(starts[1:-1]))
    return [
        Span(span.clip, [span.numbers[int(place - start)] for place in share], span.name)
        for span, start, share in zip(spans, starts, shares, strict=False)
        if len(share)
    ]


def labels(spans: Sequence[Span]) -> list[str]:
    """For each frame, the name of its span."""
    return [span.name for span in spans for _ in span.numbers]


def frames_of(spans: Sequence[Span], shape: FrameSize) -> Iterator[np.ndarray]:
    return (fit(frame, shape) for span in spans for frame in span.clip.read(span.numbers))


def native_shape(clip: Clip) -> FrameSize:
    height, width, _ = next(clip.read([0])).shape
    return height, width


def working_shape(native: FrameSize, size: int, multiple: int = 1) -> FrameSize:
    """About `size` squared pixels, in the same proportions."""
    scale = size / (native[0] * native[1]) ** 0.5
    height, width = (multiple * max(1, round(side * scale / multiple)) for side in native)
    return height, width


def same_proportions(one: FrameSize, other: FrameSize) -> bool:
    return abs(np.log(one[0] * other[1] / (one[1] * other[0]))) < 0.1


def fit(frame: np.ndarray, shape: FrameSize, crop: bool = True) -> np.ndarray:
    """Resized to `shape`. One of other proportions gives its middle, and is not stretched."""
    picture, size = Image.fromarray(frame), shape[::-1]
    if not crop or same_proportions((picture.height, picture.width), shape):
        return np.asarray(picture.resize(size, Image.Resampling.BILINEAR))
    return np.asarray(ImageOps.fit(picture, size, Image.Resampling.BILINEAR))
