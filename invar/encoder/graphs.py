"""The ONNX graphs in an encoder's folder, how one is run, and the check that it is whole."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invar._utils.files import sha256
from invar.errors import InvarError, require_extras

ONNX_FOLDER = "onnx"
GRAPH_FILE = re.compile(rf"{ONNX_FOLDER}/\d+x\d+(-gpu|-int8)?\.(onnx|npz)")
GRAPH_HASH = "graph_sha256"  # the key in the .npz beside a graph
TOLERANCE = 1e-3  # The error is relative to the largest feature.


class GraphEncoder:
    """An encoder's graph in ONNX Runtime.

    Attributes:
        size: The (height, width) of the frames that it takes.
    """

    def __init__(self, path: Path) -> None:
        self._session = open_session(path.read_bytes())
        _, height, width, _ = self._session.get_inputs()[0].shape
        self.size: tuple[int, int] = height, width

    def __call__(self, frames: np.ndarray) -> torch.Tensor:
        """(N, H, W, 3) uint8 -> the patches, (N, h, w, D)."""
        patches = [self._session.run(["patches"], {"frames": x[None]})[0] for x in frames]
        return torch.from_numpy(np.concatenate(patches))


def list_graphs(folder: Path) -> list[Path]:
    paths = sorted(folder.glob(f"{ONNX_FOLDER}/*.onnx"))
    return [path for path in paths if GRAPH_FILE.fullmatch(f"{ONNX_FOLDER}/{path.name}")]


def check_graph(path: Path, weights: str) -> None:
    """Refuse a graph that is damaged, or that is not of the encoder with this hash."""
    if not (weights.encode() in path.read_bytes() and _matches_reference(path)):
        raise InvarError(
            f"{path} or its .npz is damaged, or is another encoder's. Delete both, and export "
            "again."
        )


def open_session(graph: bytes) -> Any:
    """An ONNX Runtime session on the CPU, with as many threads as torch has."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def relative_error(graph: bytes, reference: Mapping[str, np.ndarray]) -> float:
    """Run the graph on the reference's inputs, and compare its outputs with the reference's."""
    session = open_session(graph)
    names = [output.name for output in session.get_outputs()]
    # Two examples were traced, so running one also shows that the batch size is dynamic.
    outputs = session.run(names, {x.name: reference[x.name][1:] for x in session.get_inputs()})
    errors = [
        np.abs(output - reference[name][1:]).max() / max(np.abs(reference[name]).max(), 1e-30)
        for name, output in zip(names, outputs, strict=True)
    ]
    return float(np.max(errors))


def _matches_reference(path: Path) -> bool:
    try:
        with path.with_suffix(".npz").open("rb") as file:
            reference = dict(np.load(file))  # Reading an array checks its CRC.
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        return False
    if GRAPH_HASH in reference:
        return str(reference[GRAPH_HASH]) == sha256(path)
    require_extras("onnx")  # A graph with no stored hash is run instead.
    try:
        return relative_error(path.read_bytes(), reference) <= TOLERANCE
    except Exception:  # ONNX Runtime's errors have no other base class.
        return False
