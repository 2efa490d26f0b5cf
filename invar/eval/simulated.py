"""Simulated frames for a probe: a corpus's clean views, or any kind of recording."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar._utils import options
from invar.data.real.clips import Clip
from invar.data.real.recording import Recording, open_recording
from invar.data.real.sampling import FrameSize, Span, decode_spans, resize_frame
from invar.data.real.video import DEFAULT_FPS
from invar.data.shards import SPLITS, Corpus, Sample, Shard
from invar.data.shards.opening import names_corpus, open_corpus
from invar.errors import InvarError
from invar.eval import augmentations

MAX_SAMPLES = 1000  # of each split
ENOUGH_HELD_OUT = 300


@dataclass(frozen=True, eq=False)
class CorpusClip(Clip):
    """One camera's clean views of one episode of a corpus, read as if they were a video."""

    corpus: Corpus
    locations: list[tuple[Shard, int]]

    def samples(self, numbers: Sequence[int]) -> Iterator[Sample]:
        locations = (self.locations[number] for number in numbers)
        return (shard.read(self.corpus.folder, index) for shard, index in locations)

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.asarray(sample.clean()) for sample in self.samples(numbers))

    def digest(self) -> str:
        return self.locations[0][0].sha256[:16]


def open_frames(location: str | Path) -> Recording:
    """Open a recording, or a corpus in any form that `invar pretrain` takes.

    A corpus gives its val and test splits, and its train split too if those are small.
    """
    if not names_corpus(str(location)):
        return open_recording(options.path(str(location)))
    splits: Sequence[str] = SPLITS[1:]
    corpus = open_corpus([str(location)], splits=splits)
    if sum(map(corpus.count, splits)) < ENOUGH_HELD_OUT:
        splits = SPLITS
        corpus = open_corpus([str(location)])
    locations = defaultdict(list)
    for split in splits:
        for shard, index in corpus.evenly_spaced(split, MAX_SAMPLES):
            sample = shard.read(corpus.folder, index)
            locations[sample.episode, sample.camera].append((shard, index))
    if not locations:
        raise InvarError(f"{corpus.name} has no pairs. Check it with `invar inspect`.")
    clips: list[Clip] = [
        CorpusClip(episode, camera, len(samples), DEFAULT_FPS, corpus, samples)
        for (episode, camera), samples in locations.items()
    ]
    return Recording(corpus.folder, clips, [])


def is_calibrated(clip: Clip) -> bool:
    return isinstance(clip, CorpusClip) and "calibration" in clip.corpus.source["inputs"]


def randomized_views(spans: Sequence[Span], shape: FrameSize) -> Iterator[np.ndarray]:
    """Each frame under another appearance: its randomized view, or else a recolored copy."""
    for span in spans:
        if isinstance(span.clip, CorpusClip):
            for sample in span.clip.samples(span.numbers):
                yield resize_frame(np.asarray(sample.randomized()), shape)
        else:
            for frame in decode_spans([span], shape):
                yield augmentations.recolor(frame, augmentations.frame_rng(frame))


def plate_sources(clip: Clip) -> dict[str, list[int]]:
    """The first and last real frame that went into a corpus's plates, by each clip's digest."""
    if not isinstance(clip, CorpusClip):
        return {}
    return clip.corpus.source["inputs"].get("plate_sources", {})
