"""The graph of a standard ViT, written from its weights.

A traced graph would hold each attention matrix whole, and could not be rewritten for int8 without
matching patterns in it. Writing it directly also takes a second, where tracing takes ten.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from invar.encoder.onnx.builder import RUNTIME_DOMAIN, GraphBuilder, Value
from invar.encoder.onnx.layers import TransformerBlock, read_norm
from invar.encoder.onnx.stem import Stem

TILE_LOGITS = 400_000  # A tile of attention holds at most this many, and so stays in the cache.
MAX_TILES = 16  # for each head, which bounds the size of the graph

Taps = dict[str, Value]  # the activations of a block that int8 calibration reads


class VitGraph:
    """Adds one pass of a ViT to a graph.

    Attributes:
        tiled: Whether attention goes by head and by rows of queries, which suits a CPU. Otherwise
            it is one product for all heads, which is the pattern that a GPU's engines fuse.
        taps: Each block's activations, once it has been added.
    """

    def __init__(self, graph: GraphBuilder, vit: Any, stem: Stem, tiled: bool = True) -> None:
        self.graph = graph
        self.vit = vit
        self.stem = stem
        self.tiled = tiled
        self.taps: list[Taps] = []

    def emit(self, frames: Value, blocks: Sequence[TransformerBlock]) -> tuple[Value, Value]:
        """Returns the CLS token (B, D), and the patches (B, h, w, D)."""
        graph = self.graph
        tokens = self._norm(self.vit.norm_pre, self.stem.emit(graph, frames))
        for block in blocks:
            self.taps.append({})
            tokens = graph("Add", tokens, self._attention(block, tokens))
            tokens = graph("Add", tokens, self._mlp(block, tokens))
        tokens = self._norm(self.vit.norm, tokens)
        patches = graph("Slice", tokens, [self.stem.prefix], [self.stem.tokens], [1])
        if self.vit.cls_token is None:
            cls = graph("ReduceMean", patches, axes=[1], keepdims=0)
        else:
            cls = graph("Gather", tokens, np.int64(0), axis=1)
        return cls, graph("Reshape", patches, [0, *self.stem.grid, -1])

    def _norm(self, module: nn.Module, tokens: Value) -> Value:
        return tokens if type(module) is nn.Identity else read_norm(module).emit(self.graph, tokens)

    def _mlp(self, block: TransformerBlock, tokens: Value) -> Value:
        graph = self.graph
        normed = block.norm2.emit(graph, tokens)
        hidden = block.fc1.emit(graph, normed)
        if block.gate:
            gate = block.gate.emit(graph, normed)
            hidden = graph("Mul", graph("Mul", gate, graph("Sigmoid", gate)), hidden)
        elif block.is_quantized:  # The tanh form errs by far less than an int8 step.
            hidden = graph("FastGelu", hidden, domain=RUNTIME_DOMAIN)
        else:  # ONNX Runtime fuses GELU in this order of operations.
            erf = graph("Erf", graph("Div", hidden, np.float32(math.sqrt(2))))
            doubled = graph("Mul", hidden, graph("Add", erf, np.float32(1)))
            hidden = graph("Mul", doubled, np.float32(0.5))
        self.taps[-1] |= {"norm2": normed, "hidden": hidden}
        return block.fc2.emit(graph, hidden)

    def _attention(self, block: TransformerBlock, tokens: Value) -> Value:
        graph = self.graph
        normed = block.norm1.emit(graph, tokens)
        query = self._rotate(block, block.query.emit(graph, normed))
        key = self._rotate(block, block.key.emit(graph, normed))
        attend = self._attend_in_tiles if self.tiled else self._attend_at_once
        mixed = attend(block, query, key, block.value.emit(graph, normed))
        self.taps[-1] |= {"norm1": normed, "query": query, "key": key, "mixed": mixed}
        return block.proj.emit(graph, mixed)

    def _rotate(self, block: TransformerBlock, tokens: Value) -> Value:
        """RoPE: each head's halves (a, b) become (a cos - b sin, b cos + a sin)."""
        if self.stem.rope is None:
            return tokens
        graph = self.graph
        sin, cos = self.stem.rope.view(len(self.stem.rope), 2, 1, 2, -1).unbind(1)
        prefix = (0, 0, 0, 0, 0, 0, self.stem.prefix, 0)  # Those tokens are not rotated.
        sin = functional.pad(sin * torch.tensor([[-1], [1]]), prefix)
        cos = functional.pad(cos, prefix, value=1)
        halves = graph("Reshape", tokens, [0, 0, block.heads, 2, -1])
        swapped = graph("Gather", halves, [1, 0], axis=3)
        rotated = graph("Add", graph("Mul", halves, cos), graph("Mul", swapped, sin))
        return graph("Reshape", rotated, [0, 0, -1])

    def _attend_at_once(
        self, block: TransformerBlock, query: Value, key: Value, value: Value
    ) -> Value:
        graph = self.graph

        def by_head(tokens: Value, order: list[int]) -> Value:
            return graph("Transpose", graph("Reshape", tokens, [0, 0, block.heads, -1]), perm=order)

        logits = graph("MatMul", by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]))
        mixed = graph("MatMul", graph("Softmax", logits, axis=-1), by_head(value, [0, 2, 1, 3]))
        return graph("Reshape", graph("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def _attend_in_tiles(
        self, block: TransformerBlock, query: Value, key: Value, value: Value
    ) -> Value:
        graph = self.graph
        count = self.stem.tokens
        tiles = min(MAX_TILES, math.ceil(count * count / TILE_LOGITS))
        rows = [len(tile) for tile in np.array_split(range(count), tiles)]
        widths = [block.width // block.heads] * block.heads
        if block.is_quantized:
            # The projections have scaled them to whole levels already.
            query = graph("QuantizeLinear", query, np.float32(1), np.uint8(128))
            key = graph("QuantizeLinear", key, np.float32(1), np.int8(0))
        queries = graph.split(query, widths, axis=2)
        keys = graph.split(graph("Transpose", key, perm=[0, 2, 1]), widths, axis=1)
        heads = []
        for head, values in enumerate(graph.split(value, widths, axis=2)):
            mixed = []
            for tile in graph.split(queries[head], rows, axis=1):
                logits = self._logits(block, head, tile, keys[head])
                mixed.append(graph("MatMul", graph("Softmax", logits, axis=-1), values))
            heads.append(graph.concat(mixed, axis=1))
        return graph.concat(heads, axis=2)

    def _logits(self, block: TransformerBlock, head: int, query: Value, key: Value) -> Value:
        if block.logit_scales is None:
            return self.graph("MatMul", query, key)
        operands = (query, key, block.logit_scales[head], np.float32(1), np.uint8(128))
        return self.graph("MatMulIntegerToFloat", *operands, domain=RUNTIME_DOMAIN)
