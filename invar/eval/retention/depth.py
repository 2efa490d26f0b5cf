"""Monocular depth estimation, on a dataset in NYU Depth's layout: lists of `rgb depth` lines."""

import re
from itertools import compress
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invar._utils import images
from invar._utils.files import read_text
from invar._utils.progress import Advance
from invar.data.real.sampling import MIN_EPISODES, same_proportions
from invar.errors import InvarError
from invar.eval.models import EvalModel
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
from invar.metrics.regression import cross_validate_penalty, fit_ridge

MAX_LIST_BYTES = 50_000_000
MAX_PATCHES = 40_000
MIN_TRAIN = 2
DELTA = 1.25
_PICTURE = rf"\"?(.+?(?:{'|'.join(map(re.escape, images.SUFFIXES))}))\"?"
LINE = re.compile(rf"\s*{_PICTURE}[\s,;]+{_PICTURE}(?:[\s,;].*)?", re.I)


class RgbdFiles(NamedTuple):
    """A color image and its depth map."""

    color: Path
    depth: Path


class DepthProbe(Probe):
    """Ridge regression from each patch to its log depth, scored by RMSE and δ1 accuracy."""

    name = "depth"
    LABELS: ClassVar = {
        "depth_rmse": (
            "Depth RMSE",
            "CM",
            "The error of a linear probe on patches. Lower is better.",
        ),
        "depth_delta1": (
            "Depth δ1",
            "PERCENT",
            "The share of pixels within a factor of 1.25 of the truth.",
        ),
    }

    @classmethod
    def open(cls, sources: ProbeSources, config: RetentionConfig) -> list[Probe]:
        folder = sources.options.depth
        return (
            [cls(Path(folder).expanduser(), config, sources.options.depth_unit)] if folder else []
        )

    def __init__(self, folder: Path, config: RetentionConfig, unit_m: float = 0.001) -> None:
        self.size = config.dense_size
        self.unit_m = unit_m
        self.train = evenly(read_list(_find_list(folder, "train")), config.limit)
        if len(self.train) < MIN_TRAIN:
            raise InvarError(f"The train list in {folder} needs {MIN_TRAIN} lines or more.")
        scored = evenly(read_list(_find_list(folder, "test", "val")), config.limit)
        self.scored = list(compress(scored, config.in_split(_scenes(scored), folder)))
        files = [path for item in self.train + self.scored for path in item]
        if missing := next((path for path in files if not path.is_file()), None):
            raise InvarError(f"{missing} is listed, but missing. Restore it, or remove its line.")
        self.files = files
        self.inputs = describe_inputs(config, self.files) | {"unit": unit_m}
        self.samples = {"train": len(self.train), "scored": len(self.scored)}
        self.progress_total = len(self.train) + len(self.scored)

    def measure(self, model: EvalModel, advance: Advance) -> dict[str, Bootstrap]:
        features, targets, groups = self._training_patches(model, advance)
        probe = fit_ridge(features, targets, cross_validate_penalty(features, targets, groups))
        rows = []
        for item in self.scored:
            patches, depth = self._open(model, item)
            coarse = probe(patches.double()).clamp(targets.min(), targets.max())[..., 0]
            fine = functional.interpolate(coarse[None, None], depth.shape, mode="bilinear")[0, 0]
            predicted = fine[depth > 0].exp()
            truth = depth[depth > 0]
            close = torch.maximum(predicted / truth, truth / predicted) < DELTA
            rows.append([(predicted - truth).square().sum().item(), close.sum().item(), len(truth)])
            advance()
        scenes = _scenes(self.scored)
        squares, close_pixels, pixels = intervals.bootstrap_sums(np.array(rows), scenes)
        count = len(set(scenes))
        return {
            "depth_rmse": intervals.widen(intervals.divide(squares, pixels), count) ** 0.5,
            "depth_delta1": intervals.widen(intervals.divide(close_pixels, pixels), count, 1),
        }

    def _training_patches(self, model: EvalModel, advance: Advance) -> tuple[Tensor, ...]:
        """A sample of the patches, the mean log depth of each, and its scene's number."""
        generator = torch.Generator().manual_seed(0)
        parts = []
        scenes = np.unique(_scenes(self.train), return_inverse=True)[1]
        for item, scene in zip(self.train, scenes, strict=True):
            patches, depth = self._open(model, item)
            layers = torch.stack([depth.where(depth > 0, 1).log(), depth > 0])
            rows, columns, _ = patches.shape
            total, known = functional.adaptive_avg_pool2d(layers, (rows, columns)).flatten(1)
            usable = torch.nonzero(known)[:, 0]
            kept = usable[torch.randperm(len(usable), generator=generator)]
            kept = kept[: max(1, MAX_PATCHES // len(self.train))]
            targets = (total / known)[kept, None]
            groups = torch.full_like(kept, int(scene))
            parts.append((patches.flatten(0, 1)[kept].double(), targets, groups))
            advance()
        features, targets, groups = map(torch.cat, zip(*parts, strict=True))
        if len(groups.unique()) < MIN_TRAIN:
            raise InvarError(f"Depth maps such as {self.train[0].depth} are all 0. Check them.")
        return features, targets, groups.unique(return_inverse=True)[1]

    def _open(self, model: EvalModel, item: RgbdFiles) -> tuple[Tensor, Tensor]:
        """The (h, w, D) patch features, and the (H, W) depth in meters, with 0 where unknown."""
        with images.open_image(item.depth) as file:
            is_16_bit = file.mode.startswith("I")
            stored = np.array(file)
        if not is_16_bit:
            raise InvarError(f"{item.depth} is not a 16-bit gray PNG. Save depth as one.")
        frame = read_whole(item.color, self.size, model.encoder.patch_size)
        if not same_proportions(frame.shape[:2], stored.shape):
            raise InvarError(f"{item.depth} has other proportions than {item.color}. Align them.")
        return model.features(frame[None]).patches[0], torch.from_numpy(stored * self.unit_m)


def _find_list(folder: Path, *words: str) -> Path:
    lists = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".txt", ".csv"))
    for word in words:
        found = [path for path in lists if word in path.stem.lower()]
        if len(found) > 1:
            names = ", ".join(path.name for path in found)
            raise InvarError(f"{folder} has several {word} lists ({names}). Keep one.")
        if found:
            return found[0]
    raise InvarError(
        f"{folder} has no {words[0]} list. Give --depth a folder that holds train.txt and "
        "test.txt, with a color picture and a depth picture named on each line."
    )


def read_list(path: Path) -> list[RgbdFiles]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InvarError(f"{path} is over {MAX_LIST_BYTES // 10**6} MB. Keep every nth line.")
    items = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#") or line.split()[1:2] == ["None"]:
            continue
        if found := LINE.fullmatch(line):
            items.append(RgbdFiles(*(_locate(path.parent, name) for name in found.groups())))
        elif number > 1:  # The first line may be a header.
            raise InvarError(f"Line {number} of {path} does not name two pictures. Correct it.")
    if not items:
        raise InvarError(f"{path} names no pictures. Put `rgb depth` on each line.")
    return items


def _locate(folder: Path, name: str) -> Path:
    """Resolve a listed name. NYU's begin with a slash, but are relative to the list's folder."""
    relative = folder / name.replace("\\", "/").lstrip("/")
    is_absolute = name.startswith("/") and not relative.exists() and Path(name).exists()
    return Path(name) if is_absolute else relative


def _scenes(items: list[RgbdFiles]) -> list[str]:
    """The groups for splits and the bootstrap: folders, or single images if folders are few."""
    folders = [str(item.color.parent) for item in items]
    return folders if len(set(folders)) >= MIN_EPISODES else [str(item.color) for item in items]
