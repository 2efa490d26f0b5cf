"""The probes and the metrics, on features and predictions whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from invar.eval.transfer import probes, scores
from invar.eval.transfer.jobs import Renders
from invar.eval.transfer.views import working_size


def test_the_keypoint_probe_finds_the_patch_that_carries_each_tools_feature():
    generator = torch.Generator().manual_seed(0)
    patches = 0.1 * torch.randn(60, 6, 9, 8, generator=generator)
    places = torch.stack([torch.randint(side, (60, 2), generator=generator) for side in (9, 6)], -1)
    for tool in range(2):
        patches[torch.arange(60), places[:, tool, 1], places[:, tool, 0], tool] += 1
    keypoints = (places + 0.5) / torch.tensor([9, 6])
    labels = keypoints[:40].clone()
    labels[0, 0] = torch.nan  # behind the camera
    probe = probes.fit_keypoint_probe(patches[:40], labels)
    torch.testing.assert_close(probe(patches[40:]), keypoints[40:])


def test_each_metric_follows_its_definition():
    positions = np.array([[[3.0, 0, 0]], [[0, 4, 0]], [[0, 0, 5]]])
    keypoints = np.array([[[0.55, 0.5]], [[0.55, 0.5]], [[1.2, 0.5]]])  # the last is out of view
    masks = np.zeros((3, 8, 20), bool)
    masks[:, :, :10] = True
    view = SimpleNamespace(
        twin=SimpleNamespace(fingerprint="0"),
        episodes=["a", "b", "c"],
        paired=Renders(None, masks, positions, keypoints),
        clean=Renders(None, None, np.array([[[1.0, 1, 1]], [[-1, -1, -1]]]), None),
    )
    found = torch.zeros(3, 4, 10, dtype=torch.bool)
    found[:, :, 2:8] = True
    truth = torch.from_numpy(positions)
    step = torch.tensor([1.0, 0, 0])
    predicted = scores.Predictions(
        keypoints=torch.tensor([[[0.74, 0.5]], [[0.76, 0.5]], [[0.95, 0.5]]]),
        masks=found,
        positions=torch.stack([truth + step, truth - 3 * step]),
        positions_on_renders=torch.stack([truth + step] * 2),
    )
    metrics = {name: values[0] for name, values in scores.score(view, predicted).items()}
    assert metrics == pytest.approx(
        {
            "tool_error": 2,
            "tool_error_on_renders": 1,
            "tool_error_blind": 4,
            "relative_error": 0.5,
            "relative_error_on_renders": 0.25,
            "keypoint": 0.5,
            "iou": 3 / 8,
        }
    )
    assert scores.relative_error_by_seed(view, predicted) == pytest.approx([0.25, 0.75])


def test_each_twin_counts_equally_however_many_cameras_it_has():
    views = [SimpleNamespace(twin=SimpleNamespace(name=name)) for name in "aabc"]
    values = [np.array([value]) for value in (0.2, 0.4, 0.9, np.nan)]
    assert scores.pool(views, values) == pytest.approx([0.6])


@pytest.mark.parametrize("frame", [(480, 640), (1080, 1920), (640, 360), (100, 100)])
@pytest.mark.parametrize("patch", [14, 16])
def test_frames_keep_their_proportions_and_hold_about_320_patches(frame, patch):
    height, width = working_size(frame, patch)
    assert width / height == pytest.approx(frame[1] / frame[0], rel=0.01)
    assert height * width / patch**2 == pytest.approx(320, rel=0.08)
