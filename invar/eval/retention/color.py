"""Whether an object's own color can be read linearly from its patches.

Each object is given a random hue, so nothing else in a frame predicts it.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from invar._utils.progress import Advance
from invar.data.real import sampling
from invar.data.real.recording import Recording
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.retention import painting
from invar.eval.retention.davis import DavisProbe, read_mask
from invar.eval.retention.painting import HUES, Painting
from invar.eval.retention.probe import (
    Probe,
    ProbeSources,
    RetentionConfig,
    describe_inputs,
    evenly,
    read_whole,
)
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.regression import fit_ridge

FRAMES = 64
FOLDS = 4
MIN_FRAMES = 2 * FOLDS
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1)
MAX_PATCHES = 4  # of each object, so that large ones do not dominate
MIN_COVER = 0.75  # of the cover of an object's best patch
SPLITS = ("all", "val", "test")

Label = tuple[str, Literal["PERCENT"], str]


def _labels(name: str, title: str, objects: str) -> dict[str, Label]:
    return {
        f"{name}_accuracy": (
            title,
            "PERCENT",
            f"How often a linear probe on a patch names the hue, of {HUES}, of {objects}.",
        ),
        f"{name}_control": (
            f"{title}, control",
            "PERCENT",
            f"The same probe with shuffled hues. Chance is {1 / HUES:.1%}.",
        ),
    }


class ColorProbe(Probe):
    """Ridge classification of an object's hue from each of its patches, on held-out frames."""

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> list[Probe]:
        if not sources.options.color:
            return []
        count = max(MIN_FRAMES, min(FRAMES, config.limit, sources.frames))
        probes: list[Probe] = [DrawnColorProbe(config, count)]
        if sources.real:
            probes.append(PastedColorProbe(sources.real, sources.camera, config, count))
        if sources.davis:
            probes.append(DyedColorProbe(sources.davis, config, count))
        return probes

    def __init__(self, config: RetentionConfig, episodes: Sequence[str], count: int) -> None:
        """`episodes` names the episode of each source frame. Few are repeated, to make `count`."""
        self.size = config.size
        self.seed = SPLITS.index(config.split)
        self.source_of = np.arange(count) * len(episodes) // count
        self.inputs = asdict(config) | {"frames": count}
        self.samples = {"frames": count, "sources": len(episodes)}
        self.progress_total = count
        # Whole episodes are held out and resampled if there are enough, or else source frames.
        for groups in (np.array(episodes)[self.source_of], self.source_of, np.arange(count)):
            self.groups = np.unique(groups, return_inverse=True)[1]
            if self.groups.max() + 1 >= FOLDS:
                break

    @abstractmethod
    def paintings(self, patch_size: int, rng: np.random.Generator) -> Iterator[Painting]:
        """A frame for each entry of `source_of`."""

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        rng = np.random.default_rng(self.seed)
        objects = []
        for group, (frame, masks, hues) in zip(
            self.groups, self.paintings(model.encoder.patch_size, rng), strict=True
        ):
            patches = model.features(frame[None]).patches[0]
            objects += [
                (_object_patches(patches, mask), hue, group)
                for mask, hue in zip(masks, hues, strict=True)
                if mask.any()
            ]
            advance()
        if len({group for *_, group in objects}) < FOLDS:
            raise InvarError(
                f"The {self.name} probe finds too few objects. Check the masks, raise --size, or "
                "give --skip-color."
            )
        features, hues, groups = zip(*objects, strict=True)
        owner = np.repeat(np.arange(len(objects)), [len(rows) for rows in features])
        rows = torch.cat(features).double()
        row_groups = np.array(groups)[owner]
        labels = np.stack([hues, rng.permutation(hues)], axis=1)[owner]
        correct = _cross_validate(rows, torch.tensor(labels), torch.tensor(row_groups)).numpy()
        names = row_groups.astype(str).tolist()
        return {
            f"{self.name}_accuracy": intervals.bootstrap_mean(correct[:, 0], names),
            f"{self.name}_control": intervals.bootstrap_mean(correct[:, 1], names),
        }


class DrawnColorProbe(ColorProbe):
    """Drawn solids on drawn tables. It needs no data."""

    name = "color"
    LABELS: ClassVar = _labels(name, "Color, drawn", "a drawn solid on a drawn table")

    def __init__(self, config: RetentionConfig, count: int = FRAMES) -> None:
        super().__init__(config, [str(number) for number in range(count)], count)

    def paintings(self, patch_size: int, rng: np.random.Generator) -> Iterator[Painting]:
        shape = sampling.working_frame_size((1, 1), self.size, patch_size)
        for _ in self.source_of:
            yield painting.add_solids(painting.draw_table(shape, rng), rng)


class PastedColorProbe(ColorProbe):
    """Drawn solids in the frames of a recording, which does not say where its own objects are."""

    name = "color_pasted"
    LABELS: ClassVar = _labels(name, "Color, pasted", "a drawn solid in a real frame")

    def __init__(
        self, recording: Recording, camera: str, config: RetentionConfig, count: int = FRAMES
    ) -> None:
        clips = recording.clips_of(camera)
        spans = sampling.bootstrap_spans(clips)
        spans = list(compress(spans, config.in_split([s.name for s in spans], recording.path)))
        self.spans = sampling.subsample_spans(spans, count)
        super().__init__(config, sampling.span_labels(self.spans), count)
        self.native_shape = sampling.native_frame_size(clips[0])
        self.inputs |= {"real": recording.fingerprint, "camera": camera}
        self.problems = recording.problems
        self.files = recording.picture_files

    def paintings(self, patch_size: int, rng: np.random.Generator) -> Iterator[Painting]:
        shape = sampling.working_frame_size(self.native_shape, self.size, patch_size)
        frames = list(sampling.decode_spans(self.spans, shape))
        return (painting.add_solids(frames[source], rng) for source in self.source_of)


class DyedColorProbe(ColorProbe):
    """The real objects that a DAVIS folder's masks mark, each dyed in a random hue."""

    name = "color_dyed"
    LABELS: ClassVar = _labels(name, "Color, dyed", "a real object that was dyed")

    def __init__(self, folder: Path, config: RetentionConfig, count: int = FRAMES) -> None:
        annotated = [
            (video.name, frame, mask)
            for video in DavisProbe(folder, config).sequences
            for frame, mask in zip(video.frames, video.masks, strict=True)
            if mask
        ]
        self.annotated = evenly(annotated, count)
        super().__init__(config, [name for name, *_ in self.annotated], count)
        self.files = [path for _, frame, mask in self.annotated for path in (frame, mask)]
        self.inputs |= describe_inputs(config, self.files)

    def paintings(self, patch_size: int, rng: np.random.Generator) -> Iterator[Painting]:
        pairs = []
        for _, frame_file, mask_file in self.annotated:
            frame = read_whole(frame_file, self.size, patch_size)
            mask = Image.fromarray(read_mask(mask_file).astype(np.int32))
            labels = np.asarray(mask.resize(frame.shape[1::-1], Image.Resampling.NEAREST))
            pairs.append((frame, labels))
        return (painting.dye_objects(*pairs[source], rng) for source in self.source_of)


def _object_patches(patches: Tensor, mask: np.ndarray) -> Tensor:
    """The few of the (h, w, D) patches that an (H, W) mask covers best."""
    rows, columns, _ = patches.shape
    cover = functional.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), (rows, columns))
    shares, order = cover.flatten().sort(descending=True, stable=True)
    best = order[shares >= MIN_COVER * shares[0]].tolist()
    return patches.flatten(0, 1)[evenly(best, MAX_PATCHES)]


def _cross_validate(
    features: Tensor, hues: Tensor, groups: Tensor, penalty: float | None = None
) -> Tensor:
    """Whether each of (N, K) hues is predicted by a probe that never saw its row's group.

    Without a `penalty`, each fold picks its own by the accuracy of the first column within its
    training rows. Squared error would pick one that hides a faint trace of color.
    """
    folds = groups.unique(return_inverse=True)[1] % FOLDS
    correct = torch.zeros_like(hues, dtype=torch.bool)
    for fold in folds.unique():
        held_out = folds == fold
        train = features[~held_out], hues[~held_out], groups[~held_out]
        chosen = penalty or _best_penalty(*train)
        # Balanced classes keep the probe from favoring whichever hue was sampled most often.
        targets = functional.one_hot(hues[~held_out], HUES).to(features.dtype)
        targets = (targets - targets.mean(dim=0)) / targets.sum(dim=0).clamp(min=1)
        scores = fit_ridge(features[~held_out], targets.flatten(1), chosen)(features[held_out])
        correct[held_out] = scores.unflatten(1, (-1, HUES)).argmax(dim=2) == hues[held_out]
    return correct


def _best_penalty(features: Tensor, hues: Tensor, groups: Tensor) -> float:
    hits = [int(_cross_validate(features, hues[:, :1], groups, x).sum()) for x in PENALTIES]
    return PENALTIES[hits.index(max(hits))]
