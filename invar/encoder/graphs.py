"""The ONNX graphs in an encoder's folder, and the check that one is whole."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from invar._utils.files import sha256
from invar.errors import InvarError, require_extras

ONNX_FOLDER = "onnx"
GRAPH_FILE = re.compile(rf"{ONNX_FOLDER}/\d+x\d+\.(onnx|npz)")
GRAPH_HASH = "graph_sha256"  # the key in the .npz beside a graph
OUTPUTS = ["cls", "patches"]
TOLERANCE = 1e-3  # The error is relative to the largest feature.


def list_graphs(folder: Path) -> list[Path]:
    paths = sorted(folder.glob(f"{ONNX_FOLDER}/*.onnx"))
    return [path for path in paths if GRAPH_FILE.fullmatch(f"{ONNX_FOLDER}/{path.name}")]


def check_graph(path: Path, weights: str) -> None:
    """Refuse a graph that is damaged, or that is not of the encoder with this hash."""
    if not (weights.encode() in path.read_bytes() and _matches_reference(path)):
        raise InvarError(
            f"{path} or its .npz is damaged, or is another encoder's. Delete both, and export "
            "with --onnx again."
        )


def relative_error(graph: bytes, reference: Mapping[str, np.ndarray]) -> float:
    """Run the graph in ONNX Runtime, and compare its outputs with those of PyTorch."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    # Two frames were traced, so running one also shows that the batch size is dynamic.
    outputs = session.run(OUTPUTS, {"frames": reference["frames"][1:]})
    errors = [
        np.abs(output - reference[name][1:]).max() / np.abs(reference[name]).max()
        for name, output in zip(OUTPUTS, outputs, strict=True)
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
