"""`invar export --onnx`: a graph for each frame size, with a reference input and output."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from onnx import TensorProto

from invar._utils.files import Format
from invar.encoder import Encoder
from invar.encoder.graphs import ONNX_FOLDER, check_graph
from invar.encoder.onnx.agreement import Agreement
from invar.encoder.onnx.builder import GraphBuilder
from invar.encoder.onnx.encoding import EncoderGraph
from invar.encoder.onnx.reference import check_agrees, reference_frames, run_graph, write_graph
from invar.encoder.onnx.stem import Resize, Size
from invar.encoder.saving import sole_exporter
from invar.encoder.vit import Backbone, patch_size, weights_hash
from invar.errors import InvarError


class GraphMetadata(TypedDict):
    """The properties of an encoder's ONNX graph."""

    weights: str
    """The hash of the encoder that it was exported from."""
    calibration: NotRequired[str]
    """The hash of the frames that an int8 graph was calibrated on."""


FORMAT = Format[GraphMetadata]("onnx", 1)


def export_onnx(backbone: Backbone, folder: Path, size: Size, gpu: bool = False) -> Path:
    """Add the graph for (height, width) to this encoder's folder, or verify the one it has."""
    path = folder / ONNX_FOLDER / f"{size[0]}x{size[1]}{'-gpu' if gpu else ''}.onnx"
    metadata = GraphMetadata(weights=weights_hash(backbone.vit))

    def write() -> None:
        graph = _serialize(EncoderGraph(backbone, tiled=not gpu), size, metadata)
        frames = reference_frames(size)
        features = Encoder(backbone.vit)(frames)._asdict()
        reference = {"frames": frames} | {name: x.numpy() for name, x in features.items()}
        check_agrees(graph, reference, backbone.architecture)
        write_graph(path, graph, reference)

    _write_once(path, metadata, write)
    return path


def export_int8(
    backbone: Backbone, folder: Path, calibration: np.ndarray, held_out: np.ndarray
) -> tuple[Path, Agreement]:
    """Add the int8 graph for the size of these (N, H, W, 3) frames, or verify the one it has."""
    size = calibration.shape[1], calibration.shape[2]
    path = folder / ONNX_FOLDER / f"{size[0]}x{size[1]}-int8.onnx"
    frames_hash = hashlib.sha256(calibration.tobytes()).hexdigest()[:16]
    metadata = GraphMetadata(weights=weights_hash(backbone.vit), calibration=frames_hash)
    agreement = None

    def compare(graph: bytes) -> Agreement:
        patches = torch.from_numpy(run_graph(graph, {"frames": held_out})["patches"])
        return Agreement.measure([patches], [Encoder(backbone.vit)(held_out).patches])

    def write() -> None:
        nonlocal agreement
        resize = Resize.to_patches(size, patch_size(backbone.vit))
        graph = _serialize(EncoderGraph.in_int8(backbone, [(resize, calibration)]), size, metadata)
        agreement = compare(graph)
        inputs = {"frames": reference_frames(size)}
        write_graph(path, graph, inputs | run_graph(graph, inputs))

    _write_once(path, metadata, write)
    graph = path.read_bytes()
    if frames_hash.encode() not in graph:
        raise InvarError(f"{path} was calibrated on other frames. Delete it, and export again.")
    return path, agreement or compare(graph)


def _write_once(path: Path, metadata: GraphMetadata, write: Callable[[], None]) -> None:
    if not path.exists():
        with sole_exporter(path.parents[1]):
            if not path.exists():  # Another export may have held the lock.
                write()
    check_graph(path, metadata["weights"])


def _serialize(encoder: EncoderGraph, size: Size, metadata: GraphMetadata) -> bytes:
    vit: Any = encoder.backbone.vit
    resize = Resize.to_patches(size, patch_size(vit))
    graph = GraphBuilder()
    frames = graph.input("frames", TensorProto.UINT8, [*size, 3])
    cls, patches = encoder.emit(graph, frames, resize)
    graph.output("cls", cls, [vit.embed_dim])
    grid = [side // patch_size(vit) for side in resize.new]
    graph.output("patches", patches, [*grid, vit.embed_dim])
    return graph.serialize(FORMAT.stamp(metadata))
