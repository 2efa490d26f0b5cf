"""The pictures in the docs.

python benchmarks/gallery.py [--textures DIR] [--backgrounds DIR]   a pair from each task
python benchmarks/gallery.py --quickstart DIR                       features before and after
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

IMAGES = Path(__file__).parent.parent / "docs" / "images"
TILE = 192  # px
CAPTION = 24
GAP = 4
SHOWN = [
    *("allegro grasp front", "allegro pour front", "allegro grasp_unseen wrist"),
    *("aloha handover front", "aloha bottles front", "aloha mug overhead"),
    *("aloha sweep front", "aloha stack wrist_cam_left", "g1 play front", "g1 play head"),
    *("so101 pick_place left", "builtin stack right"),
]


def sheet(columns: list[tuple[str, list[Image.Image]]]) -> Image.Image:
    """Captioned columns of tiles."""
    height = CAPTION + len(columns[0][1]) * (TILE + GAP)
    page = Image.new("RGB", (len(columns) * (TILE + GAP) - GAP, height), "white")
    for column, (caption, tiles) in enumerate(columns):
        left = column * (TILE + GAP)
        ImageDraw.Draw(page).text((left + 2, 4), caption, "black", ImageFont.load_default(14))
        for row, tile in enumerate(tiles):
            method = Image.Resampling.LANCZOS if tile.width > TILE else Image.Resampling.NEAREST
            page.paste(tile.resize((TILE, TILE), method), (left, CAPTION + row * (TILE + GAP)))
    return page


def tasks(textures: str | None, backgrounds: str | None) -> None:
    from invar.sim.render.gl import find_backend

    find_backend().activate()
    from invar.generate.config import MixEntry, RenderConfig
    from invar.generate.pairs import make_samples
    from invar.generate.plan import ShardPlan
    from invar.generate.setup import RenderSetup

    columns = []
    for seed, (robot, task, camera) in enumerate(map(str.split, SHOWN)):
        config = RenderConfig(
            seed=seed,
            mix=(MixEntry(robot=robot, tasks=(task,)),),
            cameras=(camera,),
            textures=textures,
            backgrounds=backgrounds,
        )
        *_, sample = make_samples(RenderSetup(config), ShardPlan("train", 0, 0, 5, 8), Counter())
        columns.append((f"{robot}: {task}", [sample.clean(), sample.randomized()]))
    halves = [np.asarray(sheet(half)) for half in (columns[:6], columns[6:])]
    Image.fromarray(np.vstack(halves)).save(IMAGES / "gallery.jpg", quality=88)


def features(quickstart: Path) -> None:
    from invar.data.shards import Corpus
    from invar.eval.models import load_model_pair
    from invar.workflows.quickstart import pca_examples

    models = load_model_pair(str(quickstart / "encoder"), device="cpu")
    columns = []
    for example in pca_examples(models, Corpus.open(quickstart / "corpus"), "val", 2):
        columns.append(("clean, randomized", [Image.fromarray(view) for view in example.frames]))
        for caption, colors in (("DINOv2 sees", example.backbone), ("invar sees", example.encoder)):
            maps = (255 * colors).astype(np.uint8)
            columns.append((caption, [Image.fromarray(view) for view in maps]))
    sheet(columns).save(IMAGES / "features.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--textures")
    parser.add_argument("--backgrounds")
    parser.add_argument("--quickstart", type=Path)
    args = parser.parse_args()
    if args.quickstart:
        features(args.quickstart)
    else:
        tasks(args.textures, args.backgrounds)


if __name__ == "__main__":
    main()
