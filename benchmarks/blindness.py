"""What an encoder can no longer tell apart: linear probes for what it was taught to ignore.

python benchmarks/blindness.py CORPUS ENCODER [ENCODER ...] [--split val]

CORPUS must protect its objects. Probes are fitted on its train split.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from invar import Features
from invar.data.shards import Corpus, Sample
from invar.data.shards.sample import center_square
from invar.eval.models import EvalModel, load_model_pair
from invar.metrics import intervals
from invar.metrics.classification import linear_predict
from invar.metrics.matching import FRAME_SIZE
from invar.report.metric_labels import PERCENT
from invar.sim.render.gl import find_backend

MAX_PAIRS = 400
MIN_COVER = 0.5  # of a patch, by the object
PROBES = {
    "clean": "Object's colour, clean frames",
    "across": "The same probe, randomized frames",
    "randomized": "Object's colour, fitted and scored on randomized frames",
    "light": "The dimmer or the brighter half of the lights",
    "table": "The table's strongest colour channel",
}


class ProbeData:
    """One split's pairs, with the colour of each object in them."""

    def __init__(self, corpus: Corpus, split: str) -> None:
        self.samples = list(corpus.samples(split, MAX_PAIRS))
        self.colors = list(object_colors(corpus, self.samples))

    def tables(self, model: EvalModel) -> dict[str, tuple[Tensor, Tensor, list[str]]]:
        """Each probe's features, labels and episodes."""
        rows: dict[str, list[tuple[Tensor, float, str]]] = {name: [] for name in PROBES}
        for sample, colors in zip(self.samples, self.colors, strict=True):
            (cls,), (randomized,) = encode(model, sample.randomized())
            places = {part: best_patch(sample, part, len(randomized)) for part in colors}
            if any(places.values()):
                _, (clean,) = encode(model, sample.clean())
            for part, place in places.items():
                if place:
                    rows["clean"].append((clean[place], colors[part], sample.episode))
                    rows["randomized"].append((randomized[place], colors[part], sample.episode))
            whole = torch.cat([cls, randomized.mean(dim=(0, 1))])
            level = sample.record["appearance"][0]["lights"]["level"]
            rows["light"].append((whole, level, sample.episode))
            if (table := pixels_named(sample, "table")).any():
                channel = np.asarray(sample.randomized())[table].mean(axis=0).argmax()
                rows["table"].append((whole, int(channel), sample.episode))
        rows["across"] = rows["randomized"]
        tables = {}
        for name, examples in rows.items():
            features, labels, episodes = zip(*examples, strict=True)
            values = torch.tensor(labels)
            values = values > values.median() if name == "light" else values
            tables[name] = torch.stack(features), values.long(), list(episodes)
        return tables


def encode(model: EvalModel, view: Image.Image) -> Features:
    return model.features(center_square(view, FRAME_SIZE)[None])


def object_colors(corpus: Corpus, samples: list[Sample]) -> Iterator[dict[int, int]]:
    """For each sample, map the mask id of each single-coloured object to its palette index."""
    from invar.config import parse
    from invar.generate import RenderConfig
    from invar.generate.sources import EpisodeId, open_source
    from invar.sim.objects.household import COLORS

    source = open_source(parse(RenderConfig, corpus.config))
    by_episode = {}
    for sample in samples:
        origin = EpisodeId(**{name: sample.record[name] for name in EpisodeId.__annotations__})
        if sample.episode not in by_episode:
            scene = source.scene(origin)
            colors: dict[int, int] = {}
            for part in scene.ids("object"):
                rgba = scene.model.geom_rgba[scene.geom_part == part]
                same = np.isclose(rgba[:, None], COLORS, atol=1e-3).all(axis=(0, 2))
                colors |= {int(part): int(same.argmax())} if same.any() else {}
            by_episode[sample.episode] = colors
        yield by_episode[sample.episode]


def pixels_named(sample: Sample, name: str) -> np.ndarray:
    parts = sample.record["mask_ids"]
    return np.isin(sample.mask(), [int(id_) for id_ in parts if parts[id_]["name"] == name])


def best_patch(sample: Sample, part: int, grid: int) -> tuple[int, ...] | None:
    mask = center_square(Image.fromarray((sample.mask() == part) * np.uint8(255)), FRAME_SIZE)
    cover = functional.adaptive_avg_pool2d(torch.from_numpy(mask)[None] / 255, grid)[0]
    return divmod(int(cover.argmax()), grid) if cover.max() > MIN_COVER else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    models = [load_model_pair(name, name).encoder for name in args.encoders]
    find_backend().activate()
    corpus = Corpus.open(args.corpus)
    train = ProbeData(corpus, "train")
    scored = ProbeData(corpus, args.split)
    columns = [(train.tables(model), scored.tables(model)) for model in models]
    print(f"| Probe | Samples | Commonest label | {' | '.join(args.encoders)} |")
    print("|---" * (3 + len(columns)) + "|")
    for name, title in PROBES.items():
        cells = []
        for fitted, held_out in columns:
            features, labels, _ = fitted["clean" if name == "across" else name]
            queries, truth, episodes = held_out[name]
            correct = (linear_predict(features, labels, queries) == truth).numpy()
            metrics = intervals.summarize({name: intervals.bootstrap_mean(correct, episodes)})
            cells.append(PERCENT.format(metrics, name))
        chance = truth.bincount().max() / len(truth)
        print(f"| {title} | {len(truth)} | {chance:.0%} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
