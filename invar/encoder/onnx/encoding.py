"""An encoder as a part of a graph, in the form that suits where the graph will run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from invar.encoder.onnx import int8
from invar.encoder.onnx.builder import GraphBuilder, Value
from invar.encoder.onnx.layers import TransformerBlock, is_standard, read_blocks
from invar.encoder.onnx.network import VitGraph
from invar.encoder.onnx.reference import run_graph
from invar.encoder.onnx.static import StaticEncoder
from invar.encoder.onnx.stem import Resize, Stem
from invar.encoder.onnx.tracing import trace
from invar.encoder.vit import Backbone
from invar.errors import InvarError


@dataclass(frozen=True)
class EncoderGraph:
    """Adds an encoder to a graph. A ViT with parts that `layers` does not know is traced.

    Attributes:
        tiled: See `VitGraph`.
        quantized: The blocks in int8, if the graph is not to be in fp32.
    """

    backbone: Backbone
    tiled: bool = True
    quantized: list[TransformerBlock] | None = None

    @classmethod
    def in_int8(
        cls, backbone: Backbone, cameras: Sequence[tuple[Resize, np.ndarray]]
    ) -> "EncoderGraph":
        """Calibrate on (N, H, W, 3) uint8 frames of each camera."""
        if not is_standard(backbone.vit):
            raise InvarError(
                f"{backbone.architecture} has layers that invar cannot quantize. DINOv2 and DINOv3 "
                "have none. Leave --int8 out."
            )
        stems = [(Stem(backbone.vit, resize), frames) for resize, frames in cameras]
        return cls(backbone, quantized=int8.quantize(backbone.vit, stems))

    def emit(self, graph: GraphBuilder, frames: Value, resize: Resize) -> tuple[Value, Value]:
        """(B, H, W, 3) uint8 -> the CLS token (B, D), and the patches (B, h, w, D)."""
        vit = self.backbone.vit
        if is_standard(vit):
            network = VitGraph(graph, vit, Stem(vit, resize), self.tiled)
            return network.emit(frames, self.quantized or read_blocks(vit))
        example = torch.zeros(2, *resize.old, 3, dtype=torch.uint8)
        traced = trace(StaticEncoder(self.backbone, resize), [example], self.backbone.architecture)
        cls, patches = graph.inline(traced, [frames])
        return cls, patches

    def run(self, resize: Resize, frames: np.ndarray) -> Tensor:
        """The patches of (N, H, W, 3) uint8 frames, from ONNX Runtime."""
        graph = GraphBuilder()
        pixels = graph.input("frames", TensorProto.UINT8, frames.shape[1:])
        graph.output("patches", self.emit(graph, pixels, resize)[1])
        return torch.from_numpy(run_graph(graph.serialize(), {"frames": frames})["patches"])
