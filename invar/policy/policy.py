"""A trained policy, as robot code holds it, and its folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from invar._utils.files import Format, sha256
from invar.encoder.frames import Range
from invar.encoder.loading import check_device
from invar.errors import InvarError, first_line
from invar.policy.feature_extractor import FeatureExtractor
from invar.policy.head import PolicyHead, PolicyHeadConfig

POLICY, HEAD = "policy.json", "head.safetensors"
FORMAT = Format("policy", 1, ("encoder", "cameras", "frame_size", "execute", "hz", "head"))


class Policy:
    """Frames and the robot's pose in, the next actions out. Make one with `invar.load_policy`.

    Attributes:
        cameras: The names that it needs a frame for.
        hz: How many of its actions go to a second.
    """

    def __init__(
        self, about: dict[str, Any], head: PolicyHead, eyes: FeatureExtractor | None
    ) -> None:
        self.cameras: tuple[str, ...] = tuple(about["cameras"])
        self.hz: float = about["hz"]
        self._about, self._head, self._eyes = about, head.eval(), eyes

    @torch.no_grad()
    def __call__(self, frames: Mapping[str, Any], proprioception: Any) -> np.ndarray:
        """The actions to carry out before looking again: (..., steps, action).

        Args:
            frames: For each of `cameras`, RGB of any size: (..., H, W, 3) or (..., 3, H, W).
            proprioception: (..., P), as in the training data.
        """
        head, patches = self._head, None
        pose = self._check_pose(proprioception).to(head.pose_mean)
        if self._eyes:
            patches = self._eyes(self._by_camera(frames, pose), tuple(self._about["frame_size"]))
            patches = patches.reshape(-1, *patches.shape[-4:])
        chunks = head(patches, pose.reshape(-1, pose.shape[-1]))[:, : self._about["execute"]]
        return chunks.reshape(*pose.shape[:-1], *chunks.shape[1:]).cpu().numpy()

    def _check_pose(self, proprioception: Any) -> torch.Tensor:
        wanted = self._head.shape.proprioception
        try:
            is_tensor = isinstance(proprioception, torch.Tensor)
            pose = proprioception if is_tensor else torch.tensor(np.array(proprioception, float))
            if pose.shape[-1:] == (wanted,) and pose.isfinite().all():
                return pose
        except (TypeError, ValueError):
            pass
        raise InvarError(f"proprioception must be (..., {wanted}) finite numbers, as in training.")

    def _by_camera(self, frames: Mapping[str, Any], pose: torch.Tensor) -> list[Any]:
        if not (isinstance(frames, Mapping) and set(self.cameras) <= set(frames)):
            raise InvarError(f"frames must be a dict with the keys {', '.join(self.cameras)}.")
        for name in self.cameras:
            if (leading := tuple(np.shape(frames[name])[:-3])) != tuple(pose.shape[:-1]):
                raise InvarError(
                    f"The frames of '{name}' come in a batch of {leading}, and proprioception in "
                    f"one of {tuple(pose.shape[:-1])}. Give one pose for each frame."
                )
        return [frames[name] for name in self.cameras]


def load_policy(
    folder: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    input_range: Range | None = None,
) -> Policy:
    """Load a policy from `invar policy train`, with the encoder that it names.

    Args:
        folder: The policy's folder.
        encoder: Where that encoder is now, if it has moved. Its weights must be the same.
        device: Where to put it. By default, the CPU.
        input_range: The (low, high) of float frames, such as (0, 1). Uint8 is always taken.

    Raises:
        InvarError: With the cause and the fix.
    """
    path, where = Path(folder).expanduser(), check_device(device or "cpu")
    return open_policy(path, encoder, where, "fp32", input_range)


def read_metadata(folder: Path) -> dict[str, Any]:
    if not (folder / POLICY).is_file():
        raise InvarError(f"{folder} is not a policy: it has no {POLICY}. Check the path.")
    about = FORMAT.read(folder / POLICY)
    if not about.get("chosen"):
        raise InvarError(f"{folder} is unfinished. Run its `invar policy train` command again.")
    return about


def open_policy(
    folder: Path,
    encoder: str | os.PathLike[str] | None,
    device: torch.device,
    precision: str,
    input_range: Range | None = None,
) -> Policy:
    about, eyes = read_metadata(folder), None
    try:
        if sha256(folder / HEAD)[:16] != about["chosen"]["weights"]:
            raise ValueError("its hash differs")
        with torch.random.fork_rng(devices=[]):
            head = PolicyHead(PolicyHeadConfig(**about["head"]))
        head.load_state_dict(load_file(folder / HEAD))
    except (OSError, SafetensorError, RuntimeError, TypeError, ValueError) as error:
        raise InvarError(
            f"{folder / HEAD} is damaged ({first_line(error)}). Restore it from a copy."
        ) from None
    if needed := about["encoder"]:
        wanted = f"{folder} needs the encoder {needed['name']}, with weights {needed['weights']}."
        fix = "Name a copy of it with encoder=, or --encoder."
        try:
            eyes = FeatureExtractor(encoder or needed["name"], device, precision, input_range)
        except InvarError as error:
            raise InvarError(f"{wanted} {error} {fix}") from None
        if eyes.weights != needed["weights"]:
            raise InvarError(f"{wanted} Those of {eyes.name} are {eyes.weights}. {fix}")
    return Policy(about, head.to(device), eyes)
