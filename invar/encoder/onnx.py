"""`invar export --onnx`: a graph for each frame size, with a reference input and output."""

import logging
import warnings
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional

from invar._utils.files import Format, atomic
from invar.encoder import Encoder
from invar.encoder.saving import ONNX_FOLDER, check_graph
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
TOLERANCE = 1e-3  # The error is relative to the largest feature.
OUTPUTS = ["cls", "patches"]


def export_onnx(backbone: Backbone, folder: Path, size: tuple[int, int]) -> Path:
    """Add the graph for (height, width) to this encoder's folder, unless it has one."""
    path = folder / ONNX_FOLDER / f"{size[0]}x{size[1]}.onnx"
    metadata = FORMAT.stamp({"weights": weights_hash(backbone.vit)})
    if path.exists() and path.with_suffix(".npz").exists():
        check_graph(path, metadata["weights"])
        return path
    if 4 * sum(weight.numel() for weight in backbone.vit.parameters()) > MAX_BYTES:
        raise InvarError(f"{backbone.name} is over 2 GB, ONNX's limit. Export a smaller encoder.")
    frames = _reference_frames(size)
    features = Encoder(backbone.vit)(frames)
    reference: dict[str, Any] = {"cls": features.cls.numpy(), "patches": features.patches.numpy()}
    graph = _trace(backbone, frames)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    content = graph.SerializeToString()
    _verify(content, frames.numpy(), reference, backbone)
    with atomic(path.with_suffix(".npz")) as partial, partial.open("wb") as file:
        np.savez_compressed(file, frames=frames.numpy(), **reference)
    with atomic(path) as partial:
        partial.write_bytes(content)
    return path


def _reference_frames(size: tuple[int, int]) -> torch.Tensor:
    """Two frames of coloured blobs with fine grain, so that a wrong resize or layout shows."""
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
    for part in (graph, *graph.node, *tensors):
        del part.metadata_props[:]
    return model


def _verify(graph: bytes, frames: Any, reference: dict[str, Any], backbone: Backbone) -> None:
    """Run the graph in ONNX Runtime, and compare its outputs with those of PyTorch."""
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    # Two frames were traced, so running one also shows that the batch size is dynamic.
    for name, output in zip(OUTPUTS, session.run(OUTPUTS, {"frames": frames[1:]}), strict=True):
        error = np.abs(output - reference[name][1:]).max() / np.abs(reference[name]).max()
        if not error <= TOLERANCE:
            raise _unsupported(backbone, f"its {name} would be off by {error:.1%}")


def _unsupported(backbone: Backbone, cause: str) -> InvarError:
    return InvarError(
        f"{backbone.architecture} cannot be exported to ONNX ({cause}). DINOv2 and DINOv3 can: "
        "for those, upgrade torch, onnx and onnxscript."
    )
