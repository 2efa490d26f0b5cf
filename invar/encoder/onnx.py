"""`invar export --onnx`: a graph for each frame size, with a reference input and output."""

import hashlib
import logging
import warnings
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import onnx
import torch
from torch.nn import functional

from invar._utils.files import Format, atomic
from invar.encoder import Encoder
from invar.encoder.graphs import (
    GRAPH_HASH,
    ONNX_FOLDER,
    OUTPUTS,
    TOLERANCE,
    check_graph,
    relative_error,
)
from invar.encoder.saving import sole_exporter
from invar.encoder.static import StaticEncoder
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError, first_line


class GraphMetadata(TypedDict):
    """The properties of an ONNX graph: the hash of the encoder that it was exported from."""

    weights: str


FORMAT = Format[GraphMetadata]("onnx", 1)
# These versions are old enough for the runtimes that robots' computers come with.
OPSET = 18
IR_VERSION = 8
MAX_BYTES = 2_000_000_000  # This is protobuf's limit.


def export_onnx(backbone: Backbone, folder: Path, size: tuple[int, int]) -> Path:
    """Add the graph for (height, width) to this encoder's folder, or verify the one it has."""
    path = folder / ONNX_FOLDER / f"{size[0]}x{size[1]}.onnx"
    metadata = FORMAT.stamp({"weights": weights_hash(backbone.vit)})
    if not path.exists():
        with sole_exporter(folder):
            if not path.exists():  # Another export may have held the lock.
                _write(backbone, metadata, path, size)
    check_graph(path, metadata["weights"])
    return path


def _write(backbone: Backbone, metadata: GraphMetadata, path: Path, size: tuple[int, int]) -> None:
    if 4 * sum(weight.numel() for weight in backbone.vit.parameters()) > MAX_BYTES:
        raise InvarError(f"{backbone.name} is over 2 GB, ONNX's limit. Export a smaller encoder.")
    frames = _reference_frames(size)
    tensors = {"frames": frames, **Encoder(backbone.vit)(frames)._asdict()}
    reference: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
    graph = _trace(backbone, frames)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    content = graph.SerializeToString()
    if not (error := relative_error(content, reference)) <= TOLERANCE:
        raise _unsupported(backbone, f"its features would be off by {error:.1%}")
    reference[GRAPH_HASH] = hashlib.sha256(content).hexdigest()
    with atomic(path.with_suffix(".npz")) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **reference)
    with atomic(path) as partial:  # The graph goes last, so one that exists has its reference.
        partial.write_bytes(content)


def _reference_frames(size: tuple[int, int]) -> torch.Tensor:
    """Two frames of colored blobs with fine grain, so that a wrong resize or layout shows."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(2, 3, 6, 6, generator=generator)
    blobs = functional.interpolate(coarse, size, mode="bicubic")
    pixels = 255 * blobs + 8 * torch.randn(blobs.shape, generator=generator)
    return pixels.clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def _trace(backbone: Backbone, frames: torch.Tensor) -> Any:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                StaticEncoder(backbone, (frames.shape[1], frames.shape[2])),
                (frames,),
                input_names=["frames"],
                output_names=OUTPUTS,
                dynamic_shapes=[{0: "batch"}],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        raise _unsupported(backbone, first_line(error)) from None
    finally:
        logger.setLevel(level)
    model = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    # These properties hold stack traces, with the paths of the machine that exported.
    tensors = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    nodes = (node for owner in (graph, *model.functions) for node in owner.node)
    for part in (model, graph, *model.functions, *nodes, *tensors):
        del part.metadata_props[:]
        part.ClearField("doc_string")
    return model


def _unsupported(backbone: Backbone, cause: str) -> InvarError:
    return InvarError(
        f"{backbone.architecture} cannot be exported to ONNX ({cause}). DINOv2 and DINOv3 can: "
        "for those, upgrade torch, onnx and onnxscript."
    )
