"""Scoring an exported ONNX graph, as `invar eval transfer --encoder GRAPH.onnx` does."""

from dataclasses import replace
from pathlib import Path

from invar._utils.files import sha256
from invar.encoder.graphs import GRAPH_FILE, GraphEncoder, check_graph
from invar.errors import InvarError, require_extras
from invar.eval.models import ModelPair, load_model_pair


def load_graph_pair(path: Path, baseline: str | None, device: str | None) -> ModelPair:
    """The graph, and as its baseline the PyTorch encoder that it came from, or `baseline`."""
    require_extras("onnx")
    path = path.absolute()
    if not (path.is_file() and GRAPH_FILE.fullmatch(f"{path.parent.name}/{path.name}")):
        raise InvarError(
            f"{path} is not a graph in an encoder's folder. Give one that `invar export --onnx` "
            "wrote, such as ENCODER/onnx/224x299-int8.onnx."
        )
    folder = str(path.parents[1])
    source, other = load_model_pair(folder, baseline or folder, device)
    check_graph(path, source.weights_hash)
    graph = GraphEncoder(path)
    model = replace(source, name=str(path), weights_hash=sha256(path)[:16], graph=graph)
    return ModelPair(model, other)
