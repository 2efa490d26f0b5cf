"""Fitting the probes on one model's features, and scoring their predictions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invar.eval.transfer import probes
from invar.eval.transfer.views import TwinView
from invar.metrics import intervals
from invar.metrics.intervals import Bootstrap

KEYPOINT_RADIUS = 2  # patches

EncodePatches = Callable[[np.ndarray], Tensor]  # (N, H, W, 3) uint8 -> (N, h, w, D)
Metrics = dict[str, Bootstrap]


class Predictions(NamedTuple):
    """The outputs, on a view's N real frames, of probes that were fitted on renders."""

    keypoints: Tensor  # (N, K, 2) as shares of the frame
    masks: Tensor  # (N, h, w) bool
    positions: Tensor  # (seeds, N, K, 3) in meters
    positions_on_renders: Tensor  # the same, from the renders of those frames' states


@torch.enable_grad()
def predict(
    encode: EncodePatches,
    view: TwinView,
    seeds: int,
    randomized: bool = False,
    deployed: EncodePatches | None = None,
) -> Predictions:
    """Fit on the clean renders, and with `randomized` on the randomized ones too.

    The frames that are scored go through `deployed`, if that is given.
    """
    fitted = [view.clean, *view.randomized] if randomized else [view.clean]
    patches = torch.cat([encode(renders.images) for renders in fitted])
    real = (deployed or encode)(view.real)
    paired = (deployed or encode)(view.paired.images)

    def labels(array: np.ndarray) -> Tensor:
        return torch.cat([torch.from_numpy(array).float()] * len(fitted)).to(patches.device)

    foreground = _on_grid(labels(view.clean.masks), patches.shape[1:3])
    keypoint_probe = probes.fit_keypoint_probe(patches, labels(view.clean.keypoints))
    mask_probe = probes.fit_mask_probe(patches, foreground)
    heads = [
        probes.fit_policy_head(patches, labels(view.clean.positions), seed, len(view.clean.images))
        for seed in range(seeds)
    ]
    return Predictions(
        keypoint_probe(real).cpu(),
        mask_probe(real).cpu(),
        torch.stack([head(real) for head in heads]).cpu(),
        torch.stack([head(paired) for head in heads]).cpu(),
    )


def score(view: TwinView, predicted: Predictions) -> Metrics:
    """Compute each metric, bootstrapped over episodes. Errors are means over the heads' seeds."""
    # A twin's cameras filmed the same episodes, so they are resampled together.
    seed = int(view.twin.fingerprint, 16)

    def ratio(numerators: Tensor, denominators: Tensor) -> Bootstrap:
        return intervals.bootstrap_ratio(
            numerators.numpy(), denominators.numpy(), view.episodes, seed
        )

    rows, columns = predicted.masks.shape[1:]
    true_keypoints = torch.from_numpy(view.paired.keypoints)
    visible = probes.in_view(true_keypoints)
    misses = ((predicted.keypoints - true_keypoints) * torch.tensor([columns, rows])).norm(dim=-1)
    hits = visible & (misses <= KEYPOINT_RADIUS)
    true_masks = _on_grid(torch.from_numpy(view.paired.masks).float(), (rows, columns))
    intersection = (predicted.masks & true_masks).sum(dim=(1, 2))
    union = (predicted.masks | true_masks).sum(dim=(1, 2))
    on_real = _errors(view, predicted.positions).mean(dim=0)
    on_renders = _errors(view, predicted.positions_on_renders).mean(dim=0)
    blind = _blind_errors(view)
    return {
        "relative_error": ratio(on_real, blind),
        "relative_error_on_renders": ratio(on_renders, blind),
        "tool_error": ratio(on_real, torch.ones_like(blind)),
        "tool_error_on_renders": ratio(on_renders, torch.ones_like(blind)),
        "tool_error_blind": ratio(blind, torch.ones_like(blind)),
        "keypoint": ratio(hits.sum(dim=1), visible.sum(dim=1)),
        "iou": ratio(intersection, union),
    }


def relative_error_by_seed(view: TwinView, predicted: Predictions) -> np.ndarray:
    return (_errors(view, predicted.positions).mean(dim=1) / _blind_errors(view).mean()).numpy()


def pool(views: Sequence[TwinView], values: Sequence[np.ndarray]) -> np.ndarray:
    """The mean over twins of the mean over each one's cameras, without those that lack a value."""
    by_twin = defaultdict(list)
    for view, value in zip(views, values, strict=True):
        if np.isfinite(value[0]):
            by_twin[view.twin.name].append(value)
    if not by_twin:
        return values[0]
    return np.mean([np.mean(cameras, axis=0) for cameras in by_twin.values()], axis=0)


def _errors(view: TwinView, positions: Tensor) -> Tensor:
    """The distance from the truth, as a mean over the tools: (..., N, K, 3) -> (..., N)."""
    return (positions - torch.from_numpy(view.paired.positions)).norm(dim=-1).mean(dim=-1)


def _blind_errors(view: TwinView) -> Tensor:
    """The errors of always predicting the mean position in the training renders."""
    return _errors(view, torch.from_numpy(view.clean.positions.mean(axis=0)))


def _on_grid(masks: Tensor, grid: Sequence[int]) -> Tensor:
    """Mark the patches that are over half foreground: (N, H, W) -> (N, h, w)."""
    return functional.adaptive_avg_pool2d(masks, (grid[0], grid[1])) > 0.5
