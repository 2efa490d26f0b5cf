"""The encoders that come with the package, on their real backbones."""

import functools

import numpy as np
import pytest
import torch

import invar
from benchmarks.bundle import MAX_BYTES
from invar.data.shards import Corpus
from invar.encoder import bundled
from invar.encoder.vit import weights_hash
from invar.metrics.matching import match_across_windows
from tests import helpers

pytestmark = pytest.mark.slow

RELEASED = {
    "invar-small-v1": "c5a82b9b986a95a7",
    "invar-small-v2": "72fde894be2cb0b7",
    "invar-small-v3": "84bab6bb44f18abf",
}


@pytest.fixture(scope="module")
def load():
    return functools.cache(invar.load)


def test_every_name_still_gives_the_weights_that_it_was_released_with(load):
    assert {name: weights_hash(load(name).vit) for name in bundled.names()} == RELEASED
    for name in RELEASED:
        assert (bundled.FOLDER / name / bundled.ADAPTERS).stat().st_size <= MAX_BYTES


@pytest.mark.parametrize(("height", "width"), [(224, 224), (476, 644)])
def test_small_v1_finds_more_patches_again_than_its_backbone(load, tmp_path, height, width):
    flags = "--pairs", 3, "--workers", 1, "--height", height, "--width", width
    helpers.run_cli("render", "--config", helpers.TINY, *flags, "--out", tmp_path)
    sample = next(Corpus.open(tmp_path).samples("train", 1))
    views = sample.clean(), sample.randomized(), sample.foreground()
    clean, randomized, mask = (torch.from_numpy(np.array(view))[None] for view in views)
    ours, backbone = (
        match_across_windows(load(name), 14, clean, randomized, mask > 127)[0].sum()
        for name in ("invar-small-v1", helpers.DINOV2)
    )
    assert ours > 1.2 * backbone
