"""The encoder that a probe scores, and the backbone that it is compared with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import timm
import torch
from torch import Tensor

from invar.encoder import Encoder, Features
from invar.encoder.acceleration import autocast, has_bf16
from invar.encoder.attention import attend
from invar.encoder.loading import choose_device, load_backbone
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError
from invar.eval.cache import FeatureCache, Tensors

BATCH_SIZE = 8

T = TypeVar("T")


@dataclass(frozen=True)
class EvalModel:
    """Its methods take (B, H, W, 3) uint8 frames, and answer on the CPU."""

    name: str
    weights: str  # their hash
    encoder: Encoder
    cache: FeatureCache | None = None
    real_episodes: frozenset[str] = frozenset()  # hashes of those it trained on as real pairs

    def features(self, frames: Any) -> Features:
        return Features(**self._run("features", frames, lambda x: self.encoder(x)._asdict()))

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def policy_patches(self, frames: np.ndarray) -> Tensor:
        """Any number of frames' patches, in the precision that a policy would compute them in."""
        bf16 = has_bf16(self.device)

        def compute(frames: np.ndarray) -> Tensors:
            with autocast(self.device, bf16):
                return {"patches": self.encoder(frames).patches.half()}

        kind = f"patches in {'bf16' if bf16 else 'fp32'}"
        parts = [self._run(kind, batch, compute)["patches"] for batch in batches(frames)]
        return torch.cat(parts).float()

    def summary(self, frames: Any) -> Tensor:
        """CLS beside the mean patch. A million of these fit in the cache."""

        def compute(frames: np.ndarray) -> Tensors:
            cls, patches = self.encoder(frames)
            return {"summary": torch.cat([cls, patches.mean(dim=(1, 2))], dim=1)}

        return self._run("summary", frames, compute)["summary"]

    def patches_and_attention(self, frames: Any) -> tuple[Tensor, Tensor]:
        def compute(frames: np.ndarray) -> Tensors:
            features, attention = attend(self.encoder, frames)
            return {"patches": features.patches, "attention": attention}

        found = self._run("attention", frames, compute)
        return found["patches"], found["attention"]

    def _run(self, kind: str, frames: Any, compute: Callable[[np.ndarray], Tensors]) -> Tensors:
        def on_cpu(frames: np.ndarray) -> Tensors:
            return {name: tensor.cpu() for name, tensor in compute(frames).items()}

        frames = np.asarray(frames)
        return self.cache.get(kind, frames, on_cpu) if self.cache else on_cpu(frames)


class ModelPair(NamedTuple):
    encoder: EvalModel
    backbone: EvalModel

    @property
    def inputs(self) -> dict[str, str]:
        return {"encoder": self.encoder.weights, "backbone": self.backbone.weights}

    def each(self, measure: Callable[[EvalModel, str], T]) -> tuple[T, T]:
        """`measure` takes a subject and a label for its progress. One network is measured once."""
        after = measure(self.encoder, "Encoder")
        same = self.encoder.weights == self.backbone.weights
        return after, after if same else measure(self.backbone, "Backbone")


def batches(frames: Iterable[np.ndarray], size: int = BATCH_SIZE) -> Iterator[np.ndarray]:
    remaining = iter(frames)
    while batch := list(islice(remaining, size)):
        yield np.stack(batch)


def load_model_pair(
    name: str, baseline: str | None = None, device: str | None = None, cached: bool = True
) -> ModelPair:
    """The encoder and its backbone, or `baseline` if given. An untrained one is its own."""
    where = choose_device(device)

    def subject(label: str, backbone: Backbone) -> EvalModel:
        weights = weights_hash(backbone.vit)
        build = f"{backbone.architecture} {sorted(backbone.model_args.items())} {timm.__version__}"
        cache = FeatureCache(f"{weights} {build}") if cached else None
        encoder = Encoder(backbone.vit).to(where)
        return EvalModel(label, weights, encoder, cache, backbone.real_episodes)

    loaded = load_backbone(name)
    scored = subject(name, loaded)
    if baseline and baseline != name:
        return ModelPair(scored, subject(baseline, load_backbone(baseline)))
    if baseline or not loaded.training:
        return ModelPair(scored, scored)
    origin, fix = loaded.training["backbone"], "Name a copy of it with --backbone."
    try:
        backbone = subject(origin, load_backbone(origin))
    except InvarError as error:
        raise InvarError(f"The backbone of {name} cannot be loaded. {error} {fix}") from None
    if backbone.weights != loaded.training["backbone_weights"]:
        raise InvarError(f"{origin} has changed since {name} was trained from it. {fix}")
    return ModelPair(scored, backbone)
