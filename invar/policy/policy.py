"""A trained policy as robot code calls it, and loading one from its folder."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from invar._utils.files import Format, sha256
from invar.encoder.frames import Range
from invar.encoder.loading import check_device
from invar.errors import InvarError, first_line
from invar.policy.feature_extractor import FeatureExtractor, as_tensor
from invar.policy.head import PolicyHead, PolicyHeadConfig
from invar.policy.records import Fit, FrameSize, PolicyMetadata

POLICY = "policy.json"
HEAD = "head.safetensors"
FORMAT = Format[PolicyMetadata](
    "policy", 2, ("encoder", "cameras", "frame_size", "execute", "hz", "head")
)


class Policy:
    """A visuomotor policy: a frozen encoder and a trained head. Make one with `invar.load_policy`.

    Attributes:
        cameras: The names of the cameras that it needs a frame from.
        frame_sizes: The (height, width) to which each camera's frames are resized.
        hz: The rate at which its actions are to be executed.
    """

    def __init__(
        self,
        metadata: PolicyMetadata,
        head: PolicyHead,
        extractor: FeatureExtractor | None,
        fit: Fit | None = None,
    ) -> None:
        self.cameras = tuple(metadata["cameras"])
        # Format 1 stretched every camera to one size.
        sizes = metadata.get("frame_sizes") or [metadata["frame_size"]] * len(self.cameras)
        self.frame_sizes = tuple((height, width) for height, width in sizes)
        self._fit = fit or metadata.get("fit", "stretch")
        self.hz = metadata["hz"]
        self._execute = metadata["execute"]
        self.head = head.eval()
        self.extractor = extractor

    @torch.no_grad()
    def __call__(self, frames: Mapping[str, Any], proprioception: Any) -> np.ndarray:
        """The actions to execute before the next observation: (..., steps, action).

        Args:
            frames: For each of `cameras`, RGB of any size: (..., H, W, 3) or (..., 3, H, W).
            proprioception: (..., P), as in the training data.
        """
        state = self._check_proprioception(proprioception).to(self.head.pose_mean)
        batch_shape = tuple(state.shape[:-1])
        patches = None
        if self.extractor:
            patches = self.extractor(self._check_frames(frames, batch_shape), self.frame_sizes)
            patches = patches.reshape(-1, *patches.shape[-4:])
        actions = self.head(patches, state.reshape(-1, state.shape[-1]))[:, : self._execute]
        return actions.reshape(*batch_shape, *actions.shape[1:]).cpu().numpy()

    def _check_proprioception(self, values: Any) -> torch.Tensor:
        size = self.head.config.proprioception
        with suppress(TypeError, ValueError):
            state = values if torch.is_tensor(values) else torch.tensor(np.array(values, float))
            if state.shape[-1:] == (size,) and state.isfinite().all():
                return state
        raise InvarError(f"proprioception must be (..., {size}) finite numbers, as in training.")

    def _check_frames(self, frames: Mapping[str, Any], batch_shape: tuple[int, ...]) -> list[Any]:
        if not (isinstance(frames, Mapping) and set(self.cameras) <= set(frames)):
            raise InvarError(f"frames must be a dict with the keys {', '.join(self.cameras)}.")
        for name in self.cameras:
            leading = tuple(np.shape(frames[name])[:-3])
            if leading != batch_shape:
                raise InvarError(
                    f"The frames of '{name}' come in a batch of {leading}, and proprioception in "
                    f"one of {batch_shape}. Give one pose for each frame."
                )
        return [self._crop(name, as_tensor(frames[name])) for name in self.cameras]

    def _crop(self, camera: str, pixels: torch.Tensor) -> torch.Tensor:
        height, width = pixels.shape[-2:]
        top, left = self.crop_margins(camera, (height, width))
        return pixels[..., top : height - top, left : width - left]

    def crop_margins(self, camera: str, native: FrameSize) -> FrameSize:
        """The rows and columns to drop at each edge, to get the proportions of training.

        Frames of other proportions are refused, unless it is known how to fit them.
        """
        assert self.extractor
        height, width = native
        size = self.frame_sizes[self.cameras.index(camera)]
        if self._fit == "stretch" or self.extractor.has_proportions(native, size):
            return 0, 0
        if self._fit is None:
            raise InvarError(
                f"The frames of '{camera}' are {height}x{width}, and the policy was trained on "
                f"other proportions ({size[0]}x{size[1]}). Check the camera, or say how the "
                "dataset's frames were made from these: load_policy(..., fit='crop' or 'stretch'), "
                "or --fit."
            )
        scale = min(height / size[0], width / size[1])
        top = (height - max(1, round(scale * size[0]))) // 2
        left = (width - max(1, round(scale * size[1]))) // 2
        return top, left


def load_policy(
    folder: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    input_range: Range | None = None,
    fit: Fit | None = None,
) -> Policy:
    """Load a policy from `invar policy train`, with the encoder that it names.

    Args:
        folder: The policy's folder.
        encoder: Where that encoder is now, if it has moved. Its weights must be the same.
        device: Where to put it. By default, the CPU.
        input_range: The (low, high) of float frames, such as (0, 1). Uint8 is always taken.
        fit: What to do with frames of other proportions than in training: "crop" their middle, or
            "stretch" them. By default, a policy that was trained on renders crops, and one that was
            trained on recorded frames refuses them.

    Raises:
        InvarError: With the cause and the fix.
    """
    if fit not in (None, *get_args(Fit)):
        raise InvarError(f"fit is {fit!r}. Give 'crop' or 'stretch'.")
    target = check_device(device or "cpu")
    return open_policy(Path(folder).expanduser(), encoder, target, "fp32", input_range, fit)


def read_metadata(folder: Path) -> PolicyMetadata:
    """The policy.json of a policy whose training has finished."""
    if not (folder / POLICY).is_file():
        raise InvarError(f"{folder} is not a policy: it has no {POLICY}. Check the path.")
    metadata = FORMAT.read(folder / POLICY)
    if not metadata.get("chosen"):
        raise InvarError(f"{folder} is unfinished. Run its `invar policy train` command again.")
    return metadata


def has_intact_head(folder: Path, metadata: PolicyMetadata) -> bool:
    head = folder / HEAD
    return head.is_file() and sha256(head)[:16] == metadata["chosen"]["weights"]


def open_policy(
    folder: Path,
    encoder: str | os.PathLike[str] | None,
    device: torch.device,
    precision: str,
    input_range: Range | None = None,
    fit: Fit | None = None,
) -> Policy:
    """As `load_policy`, with a choice of the encoder's precision."""
    metadata = read_metadata(folder)
    try:
        if not has_intact_head(folder, metadata):
            raise ValueError("it is missing, or its hash differs")
        with torch.random.fork_rng(devices=[]):
            head = PolicyHead(PolicyHeadConfig(**metadata["head"]))
        head.load_state_dict(load_file(folder / HEAD))
    except (OSError, SafetensorError, RuntimeError, TypeError, ValueError) as error:
        raise InvarError(
            f"{folder / HEAD} is damaged ({first_line(error)}). Restore it from a copy, or run "
            "its `invar policy train` command again."
        ) from None
    extractor = None
    if expected := metadata["encoder"]:
        need = f"{folder} needs the encoder {expected['name']}, with weights {expected['weights']}."
        fix = "Name a copy of it with encoder=, or --encoder."
        name = encoder or expected["name"]
        try:
            extractor = FeatureExtractor(name, device, precision, input_range)
        except InvarError as error:
            raise InvarError(f"{need} {error} {fix}") from None
        if extractor.weights_hash != expected["weights"]:
            raise InvarError(f"{need} {extractor.name} has weights {extractor.weights_hash}. {fix}")
    return Policy(metadata, head.to(device), extractor, fit)
