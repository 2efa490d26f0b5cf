"""A few frames of each camera, with their keypoints and features, for the report to show."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invar.eval.models import ModelPair
from invar.eval.transfer.probes import in_view
from invar.eval.transfer.views import TwinView
from invar.metrics.pca import pca_colors

EXAMPLES = 2  # of each camera


@dataclass(frozen=True)
class TransferExample:
    """A real frame, the render of its state, and what each model makes of them."""

    real: np.ndarray  # (H, W, 3) uint8
    render: np.ndarray
    true_keypoints: Tensor  # (K, 2) for the tools in view, as shares of the frame
    predicted_keypoints: Tensor
    backbone_pca: Tensor  # (2, h, w, 3) colors in [0, 1], of the real frame and of the render
    encoder_pca: Tensor


def select_examples(models: ModelPair, view: TwinView, predicted: Tensor) -> list[TransferExample]:
    """Choose evenly spaced frames that show a tool. `predicted` has every frame's keypoints."""
    keypoints = torch.from_numpy(view.paired.keypoints)
    visible = in_view(keypoints)
    candidates = np.flatnonzero(visible.any(dim=1) if visible.any() else torch.ones(len(visible)))
    midpoints = (np.arange(EXAMPLES) * 2 + 1) * len(candidates) // (2 * EXAMPLES)
    shown = np.unique(candidates[midpoints])
    frames = np.concatenate([view.real[shown], view.paired.images[shown]])
    encoder_pca, backbone_pca = (pca_colors(model.deployed_patches(frames)) for model in models)
    return [
        TransferExample(
            real=view.real[frame],
            render=view.paired.images[frame],
            true_keypoints=keypoints[frame, visible[frame]],
            predicted_keypoints=predicted[frame, visible[frame]],
            backbone_pca=backbone_pca[index :: len(shown)],
            encoder_pca=encoder_pca[index :: len(shown)],
        )
        for index, frame in enumerate(shown)
    ]
