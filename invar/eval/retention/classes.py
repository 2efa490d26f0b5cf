"""Image classification, on a dataset in ImageNet's layout: train/CLASS/ and val/CLASS/."""

from collections import defaultdict
from itertools import compress
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from invar._utils import images
from invar._utils.files import list_files
from invar._utils.progress import Advance
from invar.data.shards.sample import center_square
from invar.errors import InvarError
from invar.eval.models import EvalModel, batches
from invar.eval.retention.probe import (
    MAX_FILES,
    Probe,
    ProbeSources,
    RetentionConfig,
    describe_inputs,
    evenly,
)
from invar.metrics import intervals
from invar.metrics.classification import knn_predict, linear_predict
from invar.metrics.intervals import Bootstrap

MIN_TRAIN = 5
MAX_VAL = 50_000

LabeledImages = list[tuple[Path, int]]


class ClassificationProbe(Probe):
    """The top-1 accuracy of a k-NN classifier and of a linear probe, on pooled features."""

    name = "classes"
    LABELS: ClassVar = {
        "knn_accuracy": ("Classes, k-NN", "PERCENT", "The top-1 accuracy of a 20-NN classifier."),
        "linear_accuracy": ("Classes, linear", "PERCENT", "The top-1 accuracy of a linear probe."),
    }

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> list[Probe]:
        folder = sources.options.classes
        return [cls(Path(folder).expanduser(), config)] if folder else []

    def __init__(self, folder: Path, config: RetentionConfig) -> None:
        train = _by_class(folder / "train")
        val = _by_class(folder / "val")
        if unknown := sorted(set(val) - set(train)):
            raise InvarError(f"{folder / 'train'} lacks the class '{unknown[0]}' of val. Add it.")
        self.size = config.size
        names = sorted(train)
        self.train = _sample(train, names, config.limit)
        if len(names) < 2 or len(self.train) < MIN_TRAIN:
            raise InvarError(
                f"{folder / 'train'} gives {len(self.train)} pictures of {len(names)} classes. "
                f"At least {MIN_TRAIN} pictures of two classes are needed."
            )
        scored = _sample(val, names, min(config.limit, MAX_VAL))
        self.val = list(
            compress(scored, config.in_split([str(path) for path, _ in scored], folder))
        )
        self.files = [path for path, _ in self.train + self.val]
        self.inputs = describe_inputs(config, self.files)
        self.samples = {"classes": len(names), "train": len(self.train), "scored": len(self.val)}
        self.progress_total = len(self.train) + len(self.val)

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        features, labels = self._encode(model, self.train, advance)
        queries, truth = self._encode(model, self.val, advance)
        groups = [str(number) for number in range(len(truth))]  # The bootstrap is over images.
        predictions = {
            "knn_accuracy": knn_predict(features, labels, queries),
            "linear_accuracy": linear_predict(features, labels, queries),
        }
        return {
            name: intervals.bootstrap_mean((predicted == truth).cpu().numpy(), groups)
            for name, predicted in predictions.items()
        }

    def _encode(
        self, model: EvalModel, items: LabeledImages, advance: Advance
    ) -> tuple[Tensor, Tensor]:
        pictures = (images.read_image(path, 2 * self.size) for path, _ in items)
        features = []
        for batch in batches((center_square(picture, self.size) for picture in pictures), 32):
            features.append(model.pooled_features(batch))
            advance(len(batch))
        labels = torch.tensor([label for _, label in items], device=model.device)
        return torch.cat(features).to(model.device), labels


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


def _sample(classes: dict[str, list[Path]], names: list[str], limit: int) -> LabeledImages:
    items = [(path, label) for label, name in enumerate(names) for path in classes.get(name, [])]
    return evenly(items, limit)
