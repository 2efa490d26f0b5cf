"""Classification, from ImageNet's folders: train/CLASS/ and val/CLASS/."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from invar._utils import images
from invar._utils.files import list_files
from invar._utils.progress import Advance
from invar.data.shards.sample import centre_square
from invar.errors import InvarError
from invar.eval.models import EvalModel, batches
from invar.eval.retention.probe import MAX_FILES, Probe, RetentionConfig, describe, evenly
from invar.metrics import intervals
from invar.metrics.classification import knn_predict, linear_predict
from invar.metrics.intervals import Bootstrap

MIN_TRAIN = 5
MAX_VAL = 50_000

Labelled = list[tuple[Path, int]]


class Classes(Probe):
    name = "classes"

    def __init__(self, folder: Path, settings: RetentionConfig) -> None:
        train, val = _by_class(folder / "train"), _by_class(folder / "val")
        if unknown := sorted(set(val) - set(train)):
            raise InvarError(f"{folder / 'train'} lacks the class '{unknown[0]}' of val. Add it.")
        self.size, names = settings.size, sorted(train)
        self.train = _sample(train, names, settings.limit)
        if len(names) < 2 or len(self.train) < MIN_TRAIN:
            raise InvarError(
                f"{folder / 'train'} gives {len(self.train)} pictures of {len(names)} classes. "
                f"At least {MIN_TRAIN} pictures of two classes are needed."
            )
        scored = _sample(val, names, min(settings.limit, MAX_VAL))
        chosen = settings.in_split([str(path) for path, _ in scored], folder)
        self.val = [item for item, keep in zip(scored, chosen, strict=True) if keep]
        self.inputs = describe(settings, (path for path, _ in self.train + self.val))
        self.samples = {"classes": len(names), "train": len(self.train), "scored": len(self.val)}
        self.work = len(self.train) + len(self.val)

    def measure(self, subject: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        features, labels = self._encode(subject, self.train, advance)
        new, truth = self._encode(subject, self.val, advance)
        names = [str(number) for number in range(len(truth))]  # each picture stands alone
        return {
            name: intervals.mean((predict(features, labels, new) == truth).cpu().numpy(), names)
            for name, predict in (
                ("knn_accuracy", knn_predict),
                ("linear_accuracy", linear_predict),
            )
        }

    def _encode(
        self, subject: EvalModel, items: Labelled, advance: Advance
    ) -> tuple[Tensor, Tensor]:
        def square(path: Path) -> np.ndarray:
            return centre_square(images.read_image(path, 2 * self.size), self.size)

        features = []
        for batch in batches((square(path) for path, _ in items), 32):
            features.append(subject.summary(batch))
            advance(len(batch))
        device = next(subject.encoder.parameters()).device
        return torch.cat(features).to(device), torch.tensor([n for _, n in items], device=device)


def _by_class(folder: Path) -> dict[str, list[Path]]:
    classes = defaultdict(list)
    for name in list_files(folder, images.SUFFIXES, MAX_FILES):
        if "/" in name:
            classes[name.partition("/")[0]].append(folder / name)
    if not classes:
        raise InvarError(
            f"{folder} has no folders of pictures. Give --classes a folder that holds train/CLASS/ "
            "and val/CLASS/."
        )
    return classes


def _sample(classes: dict[str, list[Path]], names: list[str], limit: int) -> Labelled:
    every = [(path, label) for label, name in enumerate(names) for path in classes.get(name, [])]
    return evenly(every, limit)
