"""Static post-training quantization of a ViT's linear layers.

Activations are uint8 with one step for a whole tensor. A few of a ViT's channels are tens of times
larger than the rest, so each channel is first shifted and scaled, and the weights take the inverse
(SmoothQuant, Xiao et al. 2023). Weights have a step for each output channel, and are rounded so
that each error is made up for by the weights that remain (GPTQ, Frantar et al. 2023).
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from invar.encoder.graphs import open_session
from invar.encoder.onnx.builder import RUNTIME_DOMAIN, GraphBuilder, Value
from invar.encoder.onnx.layers import Linear, TransformerBlock, read_blocks
from invar.encoder.onnx.network import VitGraph
from invar.encoder.onnx.stem import Stem

# Without VNNI, x86 adds two products of uint8 and int8 in 16 bits. 2 * 255 * 64 does not saturate.
MAX_WEIGHT = 64
MAX_ACTIVATION = 127  # on either side of the zero point
TINY = 1e-20
SMOOTHING = 0.5  # At 1, every activation channel would fill the range, at the weights' cost.
HEADROOM = 1.1  # Other frames exceed the range that calibration saw.
DAMPING = 0.01  # of the mean variance, added to the diagonal of GPTQ's Hessian
GPTQ_BLOCK = 64
COVARIANCE_TOKENS = 8192  # Covariances come from about this many tokens, and ranges from all.


@dataclass(frozen=True)
class Int8Linear:
    """y = (round(x * smoothing) @ weight) * steps + bias, where the rounding is to uint8."""

    zero_point: int
    weight: Tensor
    steps: Tensor
    bias: Tensor
    smoothing: Tensor | None = None

    def emit(self, graph: GraphBuilder, tokens: Value) -> Value:
        if self.smoothing is not None:
            tokens = graph("Mul", tokens, self.smoothing)
        one = np.float32(1)
        zero_point = np.uint8(self.zero_point)
        levels = graph("QuantizeLinear", tokens, one, zero_point)
        operands = (levels, self.weight, one, self.steps, zero_point, "", self.bias)
        return graph("MatMulIntegerToFloat", *operands, domain=RUNTIME_DOMAIN)


class ChannelStatistics:
    """The range of each channel of an activation, and the channels' mean and covariance."""

    def __init__(self) -> None:
        self.low = torch.tensor(torch.inf)
        self.high = torch.tensor(-torch.inf)
        self._count = 0
        self._origin = torch.zeros(())
        self._sum = torch.zeros(())
        self._products = torch.zeros(())

    def update(self, tokens: Tensor, sampled: Tensor) -> None:
        self.low = self.low.minimum(tokens.amin(dim=0))
        self.high = self.high.maximum(tokens.amax(dim=0))
        if not self._count:  # Sums about zero would cancel where a channel's mean is large.
            self._origin = tokens.mean(dim=0)
        sample = tokens[sampled] - self._origin
        self._count += len(sample)
        self._sum = self._sum + sample.sum(dim=0)
        self._products = self._products + sample.T @ sample

    @property
    def center(self) -> Tensor:
        return (self.low + self.high) / 2

    def radius(self, center: Tensor | float) -> Tensor:
        """How far each channel may stray from `center`. A constant channel gets a small range."""
        radius = HEADROOM * (self.high - center).maximum(center - self.low)
        return radius.clamp(min=1e-3 * float(radius.mean()) + 1e-8)

    @property
    def mean(self) -> Tensor:
        return self._origin + self._sum / self._count

    @property
    def covariance(self) -> Tensor:
        offset = self._sum / self._count
        return self._products / self._count - offset.outer(offset)


BlockStatistics = dict[str, ChannelStatistics]


def quantize(vit: Any, cameras: Sequence[tuple[Stem, np.ndarray]]) -> list[TransformerBlock]:
    """The ViT's blocks in int8, calibrated on (N, H, W, 3) uint8 frames for each stem."""
    blocks = read_blocks(vit)
    return list(map(_quantize_block, blocks, _observe(vit, blocks, cameras)))


def _observe(
    vit: Any, blocks: list[TransformerBlock], cameras: Sequence[tuple[Stem, np.ndarray]]
) -> list[BlockStatistics]:
    statistics: list[BlockStatistics] = [defaultdict(ChannelStatistics) for _ in blocks]
    per_frame = -(-COVARIANCE_TOKENS // sum(len(frames) for _, frames in cameras))
    generator = torch.Generator().manual_seed(0)
    for stem, frames in cameras:
        graph = GraphBuilder()
        network = VitGraph(graph, vit, stem)
        network.emit(graph.input("frames", TensorProto.UINT8, frames.shape[1:]), blocks)
        observers: list[ChannelStatistics] = []
        for taps, by_name in zip(network.taps, statistics, strict=True):
            for name, value in taps.items():
                graph.output(f"tap{len(observers)}", value)
                observers.append(by_name[name])
        session = open_session(graph.serialize())
        for frame in frames:
            sampled = torch.randperm(stem.tokens, generator=generator)[:per_frame]
            outputs = session.run(None, {"frames": frame[None]})
            for observer, output in zip(observers, outputs, strict=True):
                observer.update(torch.from_numpy(output[0]), sampled)
    return statistics


def _quantize_block(block: TransformerBlock, statistics: BlockStatistics) -> TransformerBlock:
    query, key, value, proj, fc2 = cast(
        list[Linear], [block.query, block.key, block.value, block.proj, block.fc2]
    )
    expansions = cast(list[Linear], [block.fc1, block.gate] if block.gate else [block.fc1])
    query, key, logit_scales = _balance(query, key, statistics, block)
    # Each row of attention sums to one, so the values can take the shift of their mixture.
    mixed = InputScaling.centered(statistics["mixed"], [proj])
    projections = [query, key, value.then(mixed.scale, mixed.shift)]
    norm1 = InputScaling.centered(statistics["norm1"], projections)
    norm2 = InputScaling.centered(statistics["norm2"], expansions)
    hidden = InputScaling.unshifted(statistics["hidden"], [fc2])
    int8_query, int8_key, int8_value = norm1.quantize(projections)
    int8_fc1, *int8_gate = norm2.quantize(expansions)
    return replace(
        block,
        norm1=block.norm1.then(norm1.scale, norm1.shift),
        query=int8_query,
        key=int8_key,
        value=int8_value,
        logit_scales=logit_scales,
        proj=mixed.quantize([proj])[0],
        norm2=block.norm2.then(norm2.scale, norm2.shift),
        fc1=int8_fc1,
        gate=next(iter(int8_gate), None),
        # No layer before the nonlinearity could take this scale, so it is a step of its own.
        fc2=replace(hidden.quantize([fc2])[0], smoothing=hidden.scale),
    )


def _balance(
    query: Linear, key: Linear, statistics: BlockStatistics, block: TransformerBlock
) -> tuple[Linear, Linear, Tensor]:
    """Scale queries to 8 bits and keys to 7. Also returns each head's factor back to logits."""
    # A shift of all keys does not change the softmax, unless RoPE then rotates it.
    center = 0 * key.bias if block.is_rotary else statistics["key"].center
    radii = torch.stack([statistics["query"].radius(0), statistics["key"].radius(center)])
    radii = radii.view(2, block.heads, 2, -1)
    if block.is_rotary:  # RoPE mixes the halves of a head, so they need one scale.
        radii = radii.amax(dim=2, keepdim=True).expand_as(radii)
    query_radius, key_radius = radii.flatten(2)
    balance = (query_radius / key_radius).sqrt()
    radius = (query_radius * key_radius).sqrt().amax(dim=1, keepdim=True)
    query_scale = (MAX_ACTIVATION / balance / radius).flatten()
    key_scale = (MAX_WEIGHT * balance / radius).flatten()
    logit_scales = radius.flatten().square() / (MAX_ACTIVATION * MAX_WEIGHT)
    return query.then(query_scale), key.then(key_scale, -center * key_scale), logit_scales


@dataclass(frozen=True)
class InputScaling:
    """The map x * scale + shift, which takes a layer's input to uint8 levels less `zero_point`."""

    statistics: ChannelStatistics
    scale: Tensor
    shift: Tensor
    zero_point: int

    @classmethod
    def centered(cls, statistics: ChannelStatistics, layers: list[Linear]) -> "InputScaling":
        radius = statistics.radius(statistics.center)
        scale = _smoothing(radius, layers)
        scale *= MAX_ACTIVATION / (radius * scale).max()
        return cls(statistics, scale, -statistics.center * scale, MAX_ACTIVATION + 1)

    @classmethod
    def unshifted(cls, statistics: ChannelStatistics, layers: list[Linear]) -> "InputScaling":
        scale = _smoothing(statistics.radius(0), layers)
        below = (-statistics.low * scale).max().clamp(min=TINY)
        above = (statistics.high * scale).max().clamp(min=TINY)
        scale *= 255 / (HEADROOM * (below + above))
        zero_point = round(float(255 * below / (below + above)))
        return cls(statistics, scale, torch.zeros_like(scale), zero_point)

    def quantize(self, layers: list[Linear]) -> list[Int8Linear]:
        """Quantize the layers that read this input, for the input as it is after the map."""
        original = torch.cat([layer.weight for layer in layers], dim=1)
        weight = original / self.scale[:, None]
        steps = weight.abs().amax(dim=0).clamp(min=TINY) / MAX_WEIGHT
        levels = round_weights(
            weight / steps, self.statistics.covariance * self.scale.outer(self.scale)
        )
        # The bias keeps the mean output as it was, which undoes the shift and the rounding's bias.
        mean = self.statistics.mean
        bias = torch.cat([layer.bias for layer in layers]) + mean @ original
        bias -= (mean * self.scale + self.shift) @ levels * steps
        sizes = [len(layer.bias) for layer in layers]
        parts = levels.to(torch.int8).split(sizes, dim=1), steps.split(sizes), bias.split(sizes)
        return [Int8Linear(self.zero_point, *part) for part in zip(*parts, strict=True)]


def _smoothing(radius: Tensor, layers: list[Linear]) -> Tensor:
    """A scale for each input channel, which shares its range between it and its weights."""
    weight = torch.cat([layer.weight for layer in layers], dim=1)
    relative = weight / weight.abs().amax(dim=0).clamp(min=TINY)
    reach = relative.square().mean(dim=1).sqrt().clamp(min=1e-4)
    return reach ** (1 - SMOOTHING) / radius**SMOOTHING


def round_weights(weight: Tensor, covariance: Tensor) -> Tensor:
    """GPTQ: round the rows in turn, and move each one's error to the inputs that predict it."""
    order = covariance.diagonal().argsort(descending=True)
    hessian = covariance[order][:, order].double()
    # Rounding the inputs adds a variance of 1/12 to each.
    hessian.diagonal().add_(DAMPING * hessian.diagonal().mean() + 1 / 12)
    # With H = U U^T and U upper triangular, row i aims at its weight plus U[:i, i] / U[i, i] times
    # the errors of the rows before it.
    upper = torch.linalg.cholesky(hessian.flip(0, 1)).flip(0, 1)
    feedback = (upper / upper.diagonal()).T.float().contiguous().numpy()
    targets = weight[order].contiguous().numpy()
    levels = np.empty_like(targets)
    errors = np.empty_like(targets)
    for start in range(0, len(targets), GPTQ_BLOCK):
        rows = slice(start, start + GPTQ_BLOCK)
        aims = targets[rows] + feedback[rows, :start] @ errors[:start]
        for row, aim in enumerate(aims, start):
            corrected = aim + feedback[row, start:row] @ errors[start:row]
            levels[row] = corrected.round().clip(-MAX_WEIGHT, MAX_WEIGHT)
            errors[row] = targets[row] - levels[row]
    return torch.from_numpy(levels)[order.argsort()]
