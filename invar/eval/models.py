"""The encoder that a probe scores, and the backbone that it is compared with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import timm
import torch
from torch import Tensor

from invar._utils.files import sha256
from invar.data.overlap import HASH_DIGITS, combined_hash, pair_hash
from invar.data.shards import Corpus, Sample
from invar.encoder import Encoder, Features
from invar.encoder.acceleration import autocast, has_bf16
from invar.encoder.attention import encode_with_attention
from invar.encoder.graphs import GraphEncoder
from invar.encoder.loading import choose_device, load_backbone
from invar.encoder.provenance import find_backbone
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError
from invar.eval.cache import FeatureCache, Tensors

BATCH_SIZE = 8

T = TypeVar("T")


@dataclass(frozen=True)
class EvalModel:
    """A frozen encoder under evaluation, with its feature cache.

    Its methods take (B, H, W, 3) uint8 frames, and return tensors on the CPU.

    Attributes:
        weights_hash: A hash of the weights.
        real_episodes: Hashes of the episodes that it trained on as real pairs.
        trained_on: Hashes of the shards, pairs and pictures that it trained on.
        graph: An export of the encoder, which `deployed_patches` then runs in its place.
    """

    name: str
    weights_hash: str
    encoder: Encoder
    cache: FeatureCache | None = None
    real_episodes: frozenset[str] = frozenset()
    trained_on: frozenset[str] = frozenset()
    graph: GraphEncoder | None = None

    def check_not_trained_on(self, files: Iterable[Path], what: str) -> None:
        """Refuse picture files that were among its anchor frames or photographs."""
        for file in files if self.trained_on else ():
            if sha256(file)[:HASH_DIGITS] in self.trained_on:
                raise InvarError(
                    f"{self.name} was trained on {file}, so a score on {what} would be too high. "
                    "Score frames that were not among its anchor frames or photographs."
                )

    def check_held_out(self, corpus: Corpus, split: str, samples: Iterable[Sample]) -> None:
        """Refuse a split if it trained on any of its shards, or on any of these pairs from it."""
        shards = [shard.sha256 for shard in corpus.split(split)]
        hashes = chain([combined_hash(shards)], shards, map(pair_hash, samples))
        if self.trained_on and any(x[:HASH_DIGITS] in self.trained_on for x in hashes):
            raise InvarError(
                f"{self.name} was trained on pairs in the {split} split of {corpus.name}, so a "
                "score on it would be too high. Choose another --split, or another corpus."
            )

    def features(self, frames: Any) -> Features:
        return Features(**self._run("features", frames, lambda x: self.encoder(x)._asdict()))

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def policy_patches(self, frames: np.ndarray) -> Tensor:
        """Patch features of any number of frames, in the precision that a policy would use."""
        bf16 = has_bf16(self.device)

        def compute(frames: np.ndarray) -> Tensors:
            with autocast(self.device, bf16):
                return {"patches": self.encoder(frames).patches.half()}

        kind = f"patches in {'bf16' if bf16 else 'fp32'}"
        parts = [self._run(kind, batch, compute)["patches"] for batch in batches(frames)]
        return torch.cat(parts).float()

    def deployed_patches(self, frames: np.ndarray) -> Tensor:
        """Patch features as the robot computes them, for a head fitted on `policy_patches`."""
        return self.graph(frames) if self.graph else self.policy_patches(frames)

    def pooled_features(self, frames: Any) -> Tensor:
        """The CLS token concatenated with the mean patch. A million of these fit in the cache."""

        def compute(frames: np.ndarray) -> Tensors:
            cls, patches = self.encoder(frames)
            return {"summary": torch.cat([cls, patches.mean(dim=(1, 2))], dim=1)}

        return self._run("summary", frames, compute)["summary"]

    def patches_and_attention(self, frames: Any) -> tuple[Tensor, Tensor]:
        def compute(frames: np.ndarray) -> Tensors:
            features, attention = encode_with_attention(self.encoder, frames)
            return {"patches": features.patches, "attention": attention}

        tensors = self._run("attention", frames, compute)
        return tensors["patches"], tensors["attention"]

    def _run(self, kind: str, frames: Any, compute: Callable[[np.ndarray], Tensors]) -> Tensors:
        def on_cpu(frames: np.ndarray) -> Tensors:
            return {name: tensor.cpu() for name, tensor in compute(frames).items()}

        frames = np.asarray(frames)
        return self.cache.get(kind, frames, on_cpu) if self.cache else on_cpu(frames)


class ModelPair(NamedTuple):
    """An encoder, and the backbone or other baseline that it is compared with."""

    encoder: EvalModel
    backbone: EvalModel

    @property
    def inputs(self) -> dict[str, str]:
        return {"encoder": self.encoder.weights_hash, "backbone": self.backbone.weights_hash}

    def check_not_trained_on(self, files: Iterable[Path], what: str) -> None:
        """Refuse picture files that either model was trained on."""
        files = list(files)
        for model in self:
            model.check_not_trained_on(files, what)

    def measure_both(self, measure: Callable[[EvalModel, str], T]) -> tuple[T, T]:
        """Call `measure(model, progress_label)` on the encoder, and then on the backbone.

        If they have the same weights, it is called once.
        """
        after = measure(self.encoder, "Encoder")
        same = self.encoder.weights_hash == self.backbone.weights_hash
        return after, after if same else measure(self.backbone, "Backbone")


def batches(frames: Iterable[np.ndarray], size: int = BATCH_SIZE) -> Iterator[np.ndarray]:
    remaining = iter(frames)
    while batch := list(islice(remaining, size)):
        yield np.stack(batch)


def load_model_pair(
    name: str, baseline: str | None = None, device: str | None = None, cached: bool = True
) -> ModelPair:
    """Load an encoder and its backbone, or `baseline` if given.

    A model that invar has not trained is its own backbone.
    """
    torch_device = choose_device(device)

    def wrap(label: str, backbone: Backbone) -> EvalModel:
        weights = weights_hash(backbone.vit)
        build = f"{backbone.architecture} {sorted(backbone.model_args.items())} {timm.__version__}"
        cache = FeatureCache(f"{weights} {build}") if cached else None
        encoder = Encoder(backbone.vit).to(torch_device)
        return EvalModel(
            label, weights, encoder, cache, backbone.real_episodes, backbone.trained_on
        )

    loaded = load_backbone(name)
    model = wrap(name, loaded)
    if baseline and baseline != name:
        return ModelPair(model, wrap(baseline, load_backbone(baseline)))
    if baseline or not loaded.training:
        return ModelPair(model, model)
    origin = find_backbone(loaded.training)
    remedy = "Name a copy of it with --backbone."
    if not origin:
        raise InvarError(f"{name} was trained from a folder that it does not name. {remedy}")
    try:
        backbone = wrap(origin, load_backbone(origin))
    except InvarError as error:
        raise InvarError(f"The backbone of {name} cannot be loaded. {error} {remedy}") from None
    if backbone.weights_hash != loaded.training["backbone_weights"]:
        raise InvarError(f"{origin} has changed since {name} was trained from it. {remedy}")
    return ModelPair(model, backbone)
