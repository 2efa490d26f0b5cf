"""Label propagation, from DAVIS's folders: JPEGImages/ and Annotations/."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from invar._utils import images
from invar._utils.files import list_files, natural_order, read_text
from invar._utils.progress import Advance
from invar.data.real.sampling import FrameSize, fit
from invar.errors import InvarError
from invar.eval.models import EvalModel
from invar.eval.retention.probe import MAX_FILES, Probe, RetentionConfig, describe, read_whole
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap
from invar.metrics.propagation import boundary_accuracy, propagate, region_similarity

VOID = 255
MAX_OBJECTS = 64


class Sequence(NamedTuple):
    name: str
    frames: list[Path]
    masks: list[Path | None]  # not every frame needs one


class Davis(Probe):
    name = "davis"

    def __init__(self, folder: Path, settings: RetentionConfig) -> None:
        frames, masks = _by_sequence(folder, "JPEGImages"), _by_sequence(folder, "Annotations")
        listing = folder / "ImageSets" / "2017" / "val.txt"
        lines = read_text(listing).splitlines() if listing.is_file() else sorted(frames)
        names = [line.strip() for line in lines if line.strip()]
        if not names:
            raise InvarError(f"{listing} is empty. Name the sequences in it, or remove it.")
        self.size, self.sequences = settings.dense_size, []
        for name in np.array(names)[settings.in_split(names, folder)].tolist():
            by_stem = {path.stem: path for path in masks[name]}
            found = [by_stem.get(path.stem) for path in frames[name]]
            if not (found and found[0] and any(found[1:-1])):
                raise InvarError(
                    f"The sequence '{name}' of {folder} needs frames, a mask for the first, and "
                    "one for a later frame that is not the last. Name each mask after its frame."
                )
            self.sequences.append(Sequence(name, frames[name][:-1], found[:-1]))
        files = [path for one in self.sequences for path in (*one.frames, *one.masks) if path]
        self.inputs = describe(settings, files)
        self.work = sum(len(one.frames) - 1 for one in self.sequences)
        self.samples = {"sequences": len(self.sequences), "frames": self.work}

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        objects = [(one.name, self._score(subject, one, advance)) for one in self.sequences]
        names = [name for name, scores in objects for _ in scores]
        region, boundary = np.concatenate([scores for _, scores in objects]).T
        figures = {"davis_jf": (region + boundary) / 2, "davis_j": region, "davis_f": boundary}
        return {name: intervals.mean(values, names) for name, values in figures.items()}

    def _score(self, subject: EvalModel, sequence: Sequence, advance: Advance) -> np.ndarray:
        """(objects, 2): J and F, averaged over the frames."""
        first_mask, *later = sequence.masks
        assert first_mask
        first = read_mask(first_mask)
        ids = np.unique(first[first > 0])
        if not 0 < len(ids) <= MAX_OBJECTS:
            raise InvarError(
                f"{first_mask} marks {len(ids)} objects. Give 1 to {MAX_OBJECTS}, as a PNG with a "
                "value for each and 0 behind them."
            )
        scores = []
        guesses = propagate(self._patches(subject, sequence), torch.from_numpy(first))
        for guess, path in zip(guesses, later, strict=True):
            if path:
                if (truth := read_mask(path)).shape != first.shape:
                    raise InvarError(f"{path} is not the size of {first_mask}. Make it so.")
                pairs = [(guess.numpy() == id_, truth == id_) for id_ in ids]
                scores.append([(region_similarity(*p), boundary_accuracy(*p)) for p in pairs])
            advance()
        return np.mean(scores, axis=0)

    def _patches(self, subject: EvalModel, sequence: Sequence) -> Iterator[torch.Tensor]:
        shape: FrameSize | None = None
        for path in sequence.frames:
            frame = read_whole(path, self.size, subject.encoder.patch_size)
            shape = shape or frame.shape[:2]
            yield subject.features(fit(frame, shape, crop=False)[None]).patches[0]


def read_mask(path: Path) -> np.ndarray:
    """(H, W) labels. In a palette, 255 is DAVIS's void, which counts as background."""
    with images.opened(path) as file:
        if file.mode == "P":
            labels = np.array(file).astype(np.int64)
            return np.where(labels == VOID, 0, labels)
        if len(file.getbands()) == 1:
            return np.array(file).astype(np.int64)
        return np.array(file.convert("RGB")) @ np.array([2**16, 2**8, 1])


def _by_sequence(folder: Path, kind: str) -> dict[str, list[Path]]:
    root = next(
        (path for path in (folder / kind / "480p", folder / kind) if path.is_dir()), folder / kind
    )
    sequences = defaultdict(list)
    for name in sorted(list_files(root, images.SUFFIXES, MAX_FILES), key=natural_order):
        sequences[(root / name).parent.name].append(root / name)
    if not sequences:
        raise InvarError(
            f"{root} holds no pictures. Give --davis a folder that has JPEGImages/480p/SEQUENCE/ "
            "and Annotations/480p/SEQUENCE/."
        )
    return sequences
