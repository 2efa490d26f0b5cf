"""Checking every byte of a corpus, and a picture of what is in it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from invar._utils.files import atomic
from invar._utils.progress import track
from invar.data.shards.manifest import SPLITS, Corpus
from invar.data.shards.sample import CorruptDataError, Sample
from invar.data.shards.shard import Shard

SHEET_COLUMNS = 8
TILE, GAP, CAPTION = 192, 4, 22
ROLE_COLOURS = {"scenery": (52, 56, 64), "robot": (240, 140, 50), "object": (70, 170, 230)}


@dataclass
class VerificationReport:
    problems: list[str]
    whole: list[Shard] = field(default_factory=list)
    mix: dict[str, Counter[str]] = field(default_factory=dict)  # pairs by robot, task and camera


def verify(corpus: Corpus) -> VerificationReport:
    """Hash every shard and decode every sample."""
    findings = VerificationReport(list(corpus.problems()))
    with track("Checking", sum(shard.count for shard in corpus.shards)) as advance:
        for shard in corpus.shards:
            damage = shard.damage(corpus.folder, hash_it=True) or _read_all(corpus, shard, findings)
            if not damage:
                findings.whole.append(shard)
            elif damage not in findings.problems:
                findings.problems.append(damage)
            advance(shard.count)
    return findings


def _read_all(corpus: Corpus, shard: Shard, findings: VerificationReport) -> str | None:
    for index in range(shard.count):
        try:
            sample = shard.read(corpus.folder, index)
            views = [sample.clean(), *map(sample.randomized, range(max(sample.draws, 1)))]
            sizes = {view.size for view in views}
            if len(sizes | {sample.mask().shape[::-1]} if sample.has_mask else sizes) > 1:
                return f"the images of {sample.key} differ in size"
        except CorruptDataError as error:
            return error.reason
        for kind, label in _labels(sample).items():
            findings.mix.setdefault(kind, Counter())[label] += 1
    return None


def _labels(sample: Sample) -> dict[str, str]:
    """Whichever of these its record has."""
    record = sample.record
    labels = {
        "robot": record.get("robot"),
        "task": record.get("task"),
        "camera": record.get("camera", {}).get("name"),
        "expert": {True: "succeeded", False: "failed", None: None}[record.get("success")],
    }
    return {kind: label for kind, label in labels.items() if label}


def mask_picture(sample: Sample) -> Image.Image:
    """A colour for each role, and a shade for each part."""
    mask = sample.mask()
    palette = np.zeros((int(mask.max()) + 1, 3), np.uint8)
    for id_, part in sample.record["mask_ids"].items():
        palette[int(id_)] = np.multiply(
            ROLE_COLOURS[part["role"]], 1 - 0.4 * (int(id_) * 0.618 % 1)
        )
    return Image.fromarray(palette[mask])


def draw_contact_sheet(corpus: Corpus, path: Path) -> None:
    """For each split, a row each of clean views, randomized views and masks."""
    splits = [split for split in SPLITS if corpus.count(split)]
    block = CAPTION + 3 * (TILE + GAP)
    sheet = Image.new("RGB", (GAP + SHEET_COLUMNS * (TILE + GAP), len(splits) * block), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, split in enumerate(splits):
        for column, sample in enumerate(corpus.samples(split, SHEET_COLUMNS)):
            left, top = GAP + column * (TILE + GAP), row * block
            labels = _labels(sample)
            caption = f"{split}: {labels.get('task', '')} {labels.get('camera', '')}"
            pen.text((left, top + 4), caption[:30], "black", font)
            masks = [mask_picture(sample)] if sample.has_mask else []
            for line, image in enumerate([sample.clean(), sample.randomized(), *masks]):
                image.thumbnail((TILE, TILE))
                sheet.paste(image, (left, top + CAPTION + line * (TILE + GAP)))
    with atomic(path) as partial:
        sheet.save(partial, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
