"""Tracing a torch module into a graph of our opset."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from invar.encoder.onnx.builder import OPSET
from invar.errors import InvarError, first_line

TRACED_OPSET = 18  # torch's exporter writes none lower.
MAX_FOLDED = 10**9  # elements


def trace(module: nn.Module, inputs: Sequence[Tensor], name: str) -> onnx.GraphProto:
    """The module's graph, for any length of the inputs' first axis. `name` is for errors."""
    from onnxscript import optimizer  # It takes seconds to import.

    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                torch.export.export(module, tuple(inputs), dynamic_shapes=shapes, strict=False),
                opset_version=TRACED_OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            # By default, large tables of positions would be computed in every run.
            optimizer.optimize(
                program.model, input_size_limit=MAX_FOLDED, output_size_limit=MAX_FOLDED
            )
        return _lower(program.model_proto.graph)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise InvarError(
            f"{name} cannot be exported to ONNX ({first_line(error)}). "
            "Upgrade torch, onnx and onnxscript."
        ) from None
    finally:
        logger.setLevel(level)


def _lower(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Rewrite the operators that changed in opset 18. onnx's own converter does not know Split."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": OPSET}
    for node in graph.node:
        dropped = ["num_outputs"]
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
            dropped.append("noop_with_empty_axes")
            if node.input[1:]:
                axes = numpy_helper.to_array(constants[node.input.pop()])
                node.attribute.append(helper.make_attribute("axes", axes.tolist()))
        for attribute in [x for x in node.attribute if x.name in dropped]:
            node.attribute.remove(attribute)
        onnx.checker.check_node(node, context)
    return graph
