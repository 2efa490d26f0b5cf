"""`invar export --onnx`: a graph for each frame size, and an input and output to check it by."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional

from invar._utils.files import Format, atomic
from invar.encoder import Encoder
from invar.encoder.saving import ONNX, check_graph
from invar.encoder.static import StaticEncoder
from invar.encoder.vit import Backbone, weights_hash
from invar.errors import InvarError, first_line

FORMAT = Format("onnx", 1)
OPSET, IR_VERSION = 18, 8  # old enough for the runtimes that robots' computers come with
MAX_BYTES = 2_000_000_000  # protobuf's limit
TOLERANCE = 1e-3  # of the largest feature
OUTPUTS = ["cls", "patches"]


def export_onnx(backbone: Backbone, folder: Path, size: tuple[int, int]) -> Path:
    """Add the graph for (height, width) to this encoder's folder, unless it has one."""
    path = folder / ONNX / f"{size[0]}x{size[1]}.onnx"
    if path.exists() and path.with_suffix(".npz").exists():
        check_graph(path, weights_hash(backbone.vit))
        return path
    if 4 * sum(weight.numel() for weight in backbone.vit.parameters()) > MAX_BYTES:
        raise InvarError(f"{backbone.name} is over 2 GB, ONNX's limit. Export a smaller encoder.")
    frames = _reference_frames(size)
    features = Encoder(backbone.vit)(frames)
    reference = {name: getattr(features, name).numpy() for name in OUTPUTS}
    graph = _trace(backbone, frames)
    about = FORMAT.stamp({"weights": weights_hash(backbone.vit)})
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in about.items()})
    content = graph.SerializeToString()
    _check(content, frames.numpy(), reference, backbone)
    with atomic(path.with_suffix(".npz")) as partial, partial.open("wb") as file:
        np.savez_compressed(file, frames=frames.numpy(), **reference)
    with atomic(path) as partial:
        partial.write_bytes(content)
    return path


def _reference_frames(size: tuple[int, int]) -> torch.Tensor:
    """Two frames of coloured blobs with fine grain, so that a wrong resize or layout shows."""
    generator = torch.Generator().manual_seed(0)
    blobs = functional.interpolate(
        torch.rand(2, 3, 6, 6, generator=generator), size, mode="bicubic"
    )
    pixels = 255 * blobs + 8 * torch.randn(blobs.shape, generator=generator)
    return pixels.clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def _trace(backbone: Backbone, frames: torch.Tensor) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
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
    model = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    # These notes hold stack traces, with the paths of the machine that exported.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    for tensor in graph.initializer:
        del tensor.metadata_props[:]
    return model


def _check(
    content: bytes, frames: np.ndarray, reference: dict[str, Any], backbone: Backbone
) -> None:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    # One frame, where two were traced: this shows too that the batch is free.
    for name, got in zip(OUTPUTS, session.run(OUTPUTS, {"frames": frames[1:]}), strict=True):
        error = np.abs(got - reference[name][1:]).max() / np.abs(reference[name]).max()
        if not error <= TOLERANCE:
            raise _unsupported(backbone, f"its {name} would be off by {error:.1%}")


def _unsupported(backbone: Backbone, cause: str) -> InvarError:
    return InvarError(
        f"{backbone.architecture} cannot be exported to ONNX ({cause}). DINOv2 and DINOv3 can: "
        "for those, upgrade torch, onnx and onnxscript."
    )
