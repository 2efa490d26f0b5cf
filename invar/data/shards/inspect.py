"""Checking every byte of a corpus, and a picture of what is in it."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from invar._utils.files import atomic
from invar._utils.progress import track
from invar.data.shards.manifest import SPLITS, Corpus
from invar.data.shards.sample import CorruptDataError, Sample
from invar.data.shards.shard import Shard

SHEET_COLUMNS = 8
TILE = 192
GAP = 4
CAPTION = 22
ROLE_COLORS = {"scenery": (52, 56, 64), "robot": (240, 140, 50), "object": (70, 170, 230)}


@dataclass
class VerificationReport:
    """What `verify` found: the problems, the intact shards, and what their pairs show."""

    problems: list[str]
    intact: list[Shard] = field(default_factory=list)
    label_counts: dict[str, Counter[str]] = field(
        default_factory=dict
    )  # pairs by robot, task and camera


def verify(corpus: Corpus) -> VerificationReport:
    """Hash every shard and decode every sample."""
    report = VerificationReport(list(corpus.problems()))
    with track("Checking", sum(shard.count for shard in corpus.shards)) as advance:
        for shard in corpus.shards:
            damage = shard.damage(corpus.folder, verify_hash=True) or _read_all(
                corpus, shard, report
            )
            if not damage:
                report.intact.append(shard)
            elif damage not in report.problems:
                report.problems.append(damage)
            advance(shard.count)
    return report


def _read_all(corpus: Corpus, shard: Shard, report: VerificationReport) -> str | None:
    for index in range(shard.count):
        try:
            sample = shard.read(corpus.folder, index)
            views = [sample.clean(), *map(sample.randomized, range(sample.num_views))]
            sizes = [view.size for view in views]
            if sample.has_mask:
                height, width = sample.mask().shape[:2]
                sizes.append((width, height))
            if len({Fraction(*size) for size in sizes}) > 1:
                return f"the images of {sample.key} differ in shape"
        except CorruptDataError as error:
            return error.reason
        for kind, label in _labels(sample).items():
            report.label_counts.setdefault(kind, Counter())[label] += 1
    return None


def _labels(sample: Sample) -> dict[str, str]:
    """The robot, task, camera and expert's outcome, as far as the sample records them."""
    record = sample.record
    labels = {
        "robot": record.get("robot"),
        "task": record.get("task"),
        "camera": sample.camera,
        "expert": {"True": "succeeded", "False": "failed"}.get(str(record.get("success"))),
    }
    return {kind: str(label) for kind, label in labels.items() if label}


def draw_mask(sample: Sample) -> Image.Image:
    """Draw the mask, with a color for each role and a shade for each part."""
    mask = sample.mask()
    palette = np.zeros((2**16, 3), np.uint8)
    for id_, part in sample.record["mask_ids"].items():
        shade = 1 - 0.4 * (int(id_) * 0.618 % 1)
        palette[int(id_)] = np.multiply(ROLE_COLORS[part["role"]], shade)
    return Image.fromarray(palette[mask])


def draw_contact_sheet(corpus: Corpus, path: Path) -> None:
    """Draw, for each split, a row each of clean views, randomized views and masks."""
    splits = [split for split in SPLITS if corpus.count(split)]
    block = CAPTION + 3 * (TILE + GAP)
    sheet = Image.new("RGB", (GAP + SHEET_COLUMNS * (TILE + GAP), len(splits) * block), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(13)
    for row, split in enumerate(splits):
        for column, sample in enumerate(corpus.samples(split, SHEET_COLUMNS)):
            left = GAP + column * (TILE + GAP)
            top = row * block
            labels = _labels(sample)
            caption = f"{split}: {labels.get('task', '')} {labels.get('camera', '')}"
            pen.text((left, top + 4), caption[:30], "black", font)
            masks = [draw_mask(sample)] if sample.has_mask else []
            for line, image in enumerate([sample.clean(), sample.randomized(), *masks]):
                image.thumbnail((TILE, TILE))
                sheet.paste(image, (left, top + CAPTION + line * (TILE + GAP)))
    with atomic(path) as partial:
        sheet.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
