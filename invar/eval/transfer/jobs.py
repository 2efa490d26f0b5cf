"""The job that a render worker runs, and its output. Only the worker imports MuJoCo."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Renders(NamedTuple):
    """N states seen by one camera, and where the K tools are in each."""

    images: np.ndarray  # (N, H, W, 3) uint8
    masks: np.ndarray  # (N, H, W) bool: robot and objects
    positions: np.ndarray  # (N, K, 3) in the world (m)
    keypoints: np.ndarray  # (N, K, 2) x and y as shares of the frame; NaN behind the camera


@dataclass(frozen=True, kw_only=True)
class RenderPoses:
    """A job that renders the states `qpos`, or `nearby` poses that are sampled around them."""

    scene: Path
    camera: str
    size: tuple[int, int]
    tools: tuple[str, ...]
    qpos: np.ndarray
    nearby: int = 0
    jitter: float = 0.1  # rad
    appearance_seed: int | None = None  # None gives clean renders.
    textures: str | None = None
    backgrounds: str | None = None

    def __call__(self) -> Renders:
        from invar.eval.transfer.rendering import render_poses

        return render_poses(self)
