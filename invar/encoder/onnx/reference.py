"""The files of an export: a graph, and beside it a reference input and output."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from invar._utils.files import atomic
from invar.encoder.graphs import GRAPH_HASH, TOLERANCE, open_session, relative_error
from invar.errors import InvarError

Arrays = Mapping[str, np.ndarray]


def reference_frames(size: tuple[int, int], seed: int = 0) -> np.ndarray:
    """Two frames of colored blobs with fine grain, so that a wrong resize or layout shows.

    They are synthetic because the reference is published with the graph.
    """
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(2, 3, 6, 6, generator=generator)
    blobs = functional.interpolate(coarse, size, mode="bicubic")
    pixels = 255 * blobs + 8 * torch.randn(blobs.shape, generator=generator)
    return pixels.clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().numpy()


def run_graph(graph: bytes, inputs: Arrays) -> dict[str, np.ndarray]:
    """The graph's outputs by name. Examples run one at a time, which bounds the memory."""
    session = open_session(graph)
    rows = zip(*inputs.values(), strict=True)
    results = [
        session.run(None, {name: x[None] for name, x in zip(inputs, row, strict=True)})
        for row in rows
    ]
    outputs = zip(session.get_outputs(), zip(*results, strict=True), strict=True)
    return {output.name: np.concatenate(parts) for output, parts in outputs}


def check_agrees(graph: bytes, reference: Arrays, name: str) -> None:
    """Refuse an fp32 graph whose outputs are not PyTorch's."""
    if not (error := relative_error(graph, reference)) <= TOLERANCE:
        raise InvarError(
            f"{name} cannot be exported to ONNX: its outputs would be off by {error:.1%}. "
            "DINOv2 and DINOv3 can: for those, upgrade torch, timm and onnxruntime."
        )


def write_graph(path: Path, graph: bytes, reference: Arrays) -> None:
    arrays: dict[str, Any] = {**reference, GRAPH_HASH: hashlib.sha256(graph).hexdigest()}
    with atomic(path.with_suffix(".npz")) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)
    with atomic(path) as partial:  # The graph goes last, so one that exists has its reference.
        partial.write_bytes(graph)
