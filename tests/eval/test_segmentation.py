from types import SimpleNamespace

import numpy as np
import pytest
from torch.nn import functional

from invar import Features
from invar.data.shards.sample import RenderedPair
from invar.eval.segmentation import SegmentationProbe

PATCH = 16
COLORS = np.array([(90, 90, 90), (250, 0, 0), (0, 0, 250)], np.uint8)  # scenery, robot, object


def painted(randomize):
    """Pairs in which colour tells the role."""
    rng = np.random.default_rng(0)
    samples = []
    for episode in range(6):
        mask = rng.integers(3, size=(14, 14)).repeat(PATCH, 0).repeat(PATCH, 1).astype(np.uint16)
        roles = {i: {"role": role} for i, role in enumerate(("scenery", "robot", "object"))}
        record = {"episode": episode, "mask_ids": roles}
        samples.append(
            RenderedPair(COLORS[mask], [randomize(COLORS[mask])], mask, record).encode("k", 95)
        )
    return SimpleNamespace(samples=lambda *_: samples, fingerprint="")


def mean_colors(frames):
    patches = functional.avg_pool2d(frames.movedim(-1, 1).float(), PATCH).movedim(1, -1)
    return Features(patches.mean(dim=(1, 2)), patches)


@pytest.mark.parametrize(
    ("randomize", "expected"),
    [
        (lambda frame: frame, 1),
        (lambda frame: frame[..., ::-1], 0),  # the robot takes the object's colour
        (lambda frame: np.where(frame[..., 2:] > 200, COLORS[0], frame), 0.5),  # objects vanish
    ],
)
def test_the_probe_learns_from_clean_views_and_is_scored_on_randomized_ones(randomize, expected):
    model = SimpleNamespace(features=mean_colors, encoder=SimpleNamespace(patch_size=PATCH))
    model.check_held_out = lambda *_: None
    metrics = SegmentationProbe(painted(randomize), "val", 6).measure(model, lambda *_: None)
    assert metrics["probe_iou"][0] == pytest.approx(expected)
