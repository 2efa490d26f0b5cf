"""The start of an encoder's graph: uint8 frames in, tokens with their positions out.

All that depends on the frame size is a constant. Inference engines then meet no interpolation and
no trigonometry, which some of them get wrong.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

from invar._utils.compat import embed_patches
from invar.encoder.frames import fit_to_grid
from invar.encoder.onnx.builder import GraphBuilder, Value
from invar.encoder.vit import STD, normalize

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Resize:
    """A crop and an antialiased resize of frames, as a (new, old) matrix for each axis."""

    rows: Tensor
    columns: Tensor

    @classmethod
    def between(cls, old: Size, new: Size, margins: Size = (0, 0)) -> "Resize":
        """Drop `margins` pixels at both ends of each axis, and resize the rest."""
        return cls(*map(_resize_matrix, old, new, margins))

    @classmethod
    def to_patches(cls, size: Size, patch_size: int) -> "Resize":
        """The resize that the encoder applies to frames of this size."""
        height, width = fit_to_grid(torch.zeros(1, 1, *size), patch_size).shape[2:]
        return cls.between(size, (height, width))

    @property
    def old(self) -> Size:
        return self.rows.shape[1], self.columns.shape[1]

    @property
    def new(self) -> Size:
        return len(self.rows), len(self.columns)


class Stem:
    """A ViT's patch embedding and position embeddings, for one resize.

    Attributes:
        rope: The sines and cosines for each patch, if the ViT rotates its queries and keys.
    """

    def __init__(self, vit: Any, resize: Resize) -> None:
        self.resize = resize
        self.patch_size: int = vit.patch_embed.patch_size[0]
        self.grid = [side // self.patch_size for side in resize.new]
        self.prefix: int = vit.num_prefix_tokens
        self.tokens = self.prefix + self.grid[0] * self.grid[1]
        self.rope: Tensor | None = None
        if getattr(vit, "rope", None) is not None:
            self.rope = vit.rope.get_embed(shape=self.grid)
        weight = vit.patch_embed.proj.weight.detach() / torch.tensor(STD).view(3, 1, 1)
        self._weight = rearrange(weight, "d c y x -> (y x c) d")
        # The stem is affine in the pixels, so a black frame gives all of its constant terms.
        self._offset = embed_patches(vit, normalize(torch.zeros(1, 3, *resize.new)))[0].detach()

    def emit(self, graph: GraphBuilder, frames: Value) -> Value:
        """(B, H, W, 3) uint8 -> (B, tokens, D)."""
        rows, columns = self.grid
        side = self.patch_size
        # The cast comes first, since it is all that TensorRT does with uint8.
        pixels = graph("Mul", graph("Cast", frames, to=TensorProto.FLOAT), np.float32(1 / 255))
        pixels = self._resize_axis(graph, pixels, self.resize.rows)  # (B, h, y, W * 3)
        if _is_identity(self.resize.columns):
            pixels = graph("Reshape", pixels, [0, rows, side, columns, side * 3])
            patches = graph("Transpose", pixels, perm=[0, 1, 3, 2, 4])
        else:
            pixels = graph("Reshape", pixels, [0, rows * side, -1, 3])
            pixels = graph("Transpose", pixels, perm=[0, 2, 1, 3])
            pixels = self._resize_axis(graph, pixels, self.resize.columns)  # (B, w, x, h * y * 3)
            pixels = graph("Reshape", pixels, [0, columns, side, rows, side, 3])
            patches = graph("Transpose", pixels, perm=[0, 3, 1, 4, 2, 5])
        tokens = graph("MatMul", graph("Reshape", patches, [0, rows * columns, -1]), self._weight)
        if self.prefix:
            tokens = graph("Pad", tokens, [0, self.prefix, 0, 0, 0, 0])
        return graph("Add", tokens, self._offset)

    def _resize_axis(self, graph: GraphBuilder, pixels: Value, matrix: Tensor) -> Value:
        """Apply `matrix` to axis 1. It is banded, so each patch gathers only the lines it needs."""
        if _is_identity(matrix):
            return pixels
        bands = matrix.unflatten(0, (-1, self.patch_size))  # (patches, side, old)
        is_used = bands.any(dim=1)
        length = int(is_used.sum(dim=1).max())
        starts = is_used.int().argmax(dim=1).clamp(max=matrix.shape[1] - length)
        lines = starts[:, None] + torch.arange(length)
        windows = graph("Gather", graph("Reshape", pixels, [0, 0, -1]), lines, axis=1)
        return graph("MatMul", bands.take_along_dim(lines[:, None], dim=2), windows)


def _resize_matrix(old: int, new: int, margin: int) -> Tensor:
    kept = old - 2 * margin
    matrix = torch.eye(kept)
    if kept != new:
        resized = functional.interpolate(
            matrix[None, None], (new, kept), mode="bilinear", antialias=True
        )
        matrix = resized[0, 0]
    return functional.pad(matrix, (margin, margin))


def _is_identity(matrix: Tensor) -> bool:
    return matrix.shape[0] == matrix.shape[1] and matrix.equal(torch.eye(len(matrix)))
