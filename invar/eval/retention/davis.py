"""Video object segmentation, on a dataset in DAVIS's layout: JPEGImages/ and Annotations/."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from invar._utils import images
from invar._utils.files import list_files, natural_order, read_text
from invar._utils.progress import Advance
from invar.data.real.sampling import FrameSize, resize_frame
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.retention.probe import (
    MAX_FILES,
    Probe,
    ProbeSources,
    RetentionConfig,
    describe_inputs,
    read_whole,
)
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.propagation import boundary_accuracy, propagate, region_similarity

VOID = 255
MAX_OBJECTS = 64


class VideoSequence(NamedTuple):
    """The files of one annotated video. A frame that has no mask is not scored."""

    name: str
    frames: list[Path]
    masks: list[Path | None]


class DavisProbe(Probe):
    """Label propagation: features carry the first frame's mask through a video.

    The metrics are DAVIS's region similarity J, its boundary accuracy F, and their mean.
    """

    name = "davis"
    LABELS: ClassVar = {
        "davis_jf": (
            "Propagation J&F",
            "PERCENT",
            "How well features carry a mask through a video.",
        ),
        "davis_j": ("Propagation J", "PERCENT", "The IoU of the propagated mask."),
        "davis_f": ("Propagation F", "PERCENT", "The F-measure of the propagated mask's boundary."),
    }

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> list[Probe]:
        return [cls(sources.davis, config)] if sources.davis else []

    def __init__(self, folder: Path, config: RetentionConfig) -> None:
        frames = _by_sequence(folder, "JPEGImages")
        masks = _by_sequence(folder, "Annotations")
        listing = folder / "ImageSets" / "2017" / "val.txt"
        lines = read_text(listing).splitlines() if listing.is_file() else sorted(frames)
        names = [line.strip() for line in lines if line.strip()]
        if not names:
            raise InvarError(f"{listing} is empty. Name the sequences in it, or remove it.")
        self.size = config.dense_size
        self.sequences = []
        for name in compress(names, config.in_split(names, folder)):
            by_stem = {path.stem: path for path in masks[name]}
            mask_files = [by_stem.get(path.stem) for path in frames[name]]
            if not (mask_files and mask_files[0] and any(mask_files[1:-1])):
                raise InvarError(
                    f"The sequence '{name}' of {folder} needs frames, a mask for the first, and "
                    "one for a later frame that is not the last. Name each mask after its frame."
                )
            self.sequences.append(VideoSequence(name, frames[name][:-1], mask_files[:-1]))
        files = [path for video in self.sequences for path in (*video.frames, *video.masks) if path]
        self.files = files
        self.inputs = describe_inputs(config, self.files)
        self.progress_total = sum(len(video.frames) - 1 for video in self.sequences)
        self.samples = {"sequences": len(self.sequences), "frames": self.progress_total}

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        objects = [(video.name, self._score(model, video, advance)) for video in self.sequences]
        names = [name for name, scores in objects for _ in scores]
        region, boundary = np.concatenate([scores for _, scores in objects]).T
        metrics = {"davis_jf": (region + boundary) / 2, "davis_j": region, "davis_f": boundary}
        return {name: intervals.bootstrap_mean(values, names) for name, values in metrics.items()}

    def _score(self, model: EvalModel, sequence: VideoSequence, advance: Advance) -> np.ndarray:
        """Each object's J and F, averaged over the frames: (objects, 2)."""
        first_mask, *later = sequence.masks
        assert first_mask
        first = read_mask(first_mask)
        ids = np.unique(first[first > 0])
        if not 0 < len(ids) <= MAX_OBJECTS:
            raise InvarError(
                f"{first_mask} marks {len(ids)} objects. Give 1 to {MAX_OBJECTS}, as a PNG with "
                "one value for each object, and 0 for the background."
            )
        scores = []
        predictions = propagate(self._patches(model, sequence), torch.from_numpy(first))
        for predicted, path in zip(predictions, later, strict=True):
            if path:
                truth = read_mask(path)
                if truth.shape != first.shape:
                    raise InvarError(f"{path} is not the size of {first_mask}. Resize it.")
                pairs = [(predicted.numpy() == label, truth == label) for label in ids]
                scores.append([(region_similarity(*p), boundary_accuracy(*p)) for p in pairs])
            advance()
        return np.mean(scores, axis=0)

    def _patches(self, model: EvalModel, sequence: VideoSequence) -> Iterator[torch.Tensor]:
        shape: FrameSize | None = None
        for path in sequence.frames:
            frame = read_whole(path, self.size, model.encoder.patch_size)
            shape = shape or frame.shape[:2]
            yield model.features(resize_frame(frame, shape, crop=False)[None]).patches[0]


def read_mask(path: Path) -> np.ndarray:
    """Read (H, W) labels. In a palette image, 255 is DAVIS's void, which counts as background."""
    with images.open_image(path) as file:
        if file.mode == "P":
            labels = np.array(file).astype(np.int64)
            return np.where(labels == VOID, 0, labels)
        if len(file.getbands()) == 1:
            return np.array(file).astype(np.int64)
        return np.array(file.convert("RGB")) @ np.array([2**16, 2**8, 1])


def _by_sequence(folder: Path, kind: str) -> dict[str, list[Path]]:
    root = folder / kind
    if (root / "480p").is_dir():
        root /= "480p"
    sequences = defaultdict(list)
    for name in sorted(list_files(root, images.SUFFIXES, MAX_FILES), key=natural_order):
        sequences[(root / name).parent.name].append(root / name)
    if not sequences:
        raise InvarError(
            f"{root} holds no pictures. Give --davis a folder that has JPEGImages/480p/SEQUENCE/ "
            "and Annotations/480p/SEQUENCE/."
        )
    return sequences
