"""Simulated frames for a probe: a corpus's clean views, or anything that real ones may be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from invar.data.real.clips import Clip
from invar.data.real.recording import Recording, open_recording
from invar.data.real.sampling import FrameSize, Span, fit, frames_of
from invar.data.real.video import DEFAULT_FPS
from invar.data.shards import SPLITS, Corpus, Sample, Shard
from invar.data.shards.manifest import MANIFEST
from invar.eval import augmentations

MAX_SAMPLES = 1000  # of each split
ENOUGH_HELD_OUT = 300


@dataclass(frozen=True, eq=False)
class CorpusClip(Clip):
    corpus: Corpus
    places: list[tuple[Shard, int]]

    def samples(self, numbers: Sequence[int]) -> Iterator[Sample]:
        chosen = (self.places[number] for number in numbers)
        return (shard.read(self.corpus.folder, index) for shard, index in chosen)

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.asarray(sample.clean()) for sample in self.samples(numbers))

    def digest(self) -> str:
        return self.places[0][0].sha256[:16]


def open_frames(path: Path) -> Recording:
    """A corpus gives its val and test splits, and its train split too if those are small."""
    if not _is_corpus(path):
        return open_recording(path)
    corpus, places = Corpus.open(path), defaultdict(list)
    held_out = SPLITS[1:]
    for split in held_out if sum(map(corpus.count, held_out)) >= ENOUGH_HELD_OUT else SPLITS:
        for shard, index in corpus.spread(split, MAX_SAMPLES):
            sample = shard.read(path, index)
            places[sample.episode, sample.record["camera"]["name"]].append((shard, index))
    clips: list[Clip] = [
        CorpusClip(episode, camera, len(samples), DEFAULT_FPS, corpus, samples)
        for (episode, camera), samples in places.items()
    ]
    return Recording(path, clips, [])


def _is_corpus(path: Path) -> bool:
    return (path / MANIFEST).is_file() and any(path.glob("*.tar"))


def is_rendered(clip: Clip) -> bool:
    return isinstance(clip, CorpusClip)


def is_calibrated(clip: Clip) -> bool:
    return isinstance(clip, CorpusClip) and "calibration" in clip.corpus.source["inputs"]


def appearance_draws(spans: Sequence[Span], shape: FrameSize) -> Iterator[np.ndarray]:
    """Each frame under another appearance: its randomized view, or else a recoloured copy."""
    for span in spans:
        if isinstance(span.clip, CorpusClip):
            for sample in span.clip.samples(span.numbers):
                yield fit(np.asarray(sample.randomized()), shape)
        else:
            yield from (
                augmentations.recolour(x, augmentations.rng_of(x)) for x in frames_of([span], shape)
            )


def plate_sources(clip: Clip) -> dict[str, list[int]]:
    """The real frames that a corpus's plates came from: a first and a last, by clip's digest."""
    if not isinstance(clip, CorpusClip):
        return {}
    return clip.corpus.source["inputs"].get("plate_sources", {})
