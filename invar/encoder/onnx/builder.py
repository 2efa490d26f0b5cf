"""Writing an ONNX graph node by node."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from invar.errors import InvarError

# These versions are old enough for the runtimes that robots' computers come with, as TensorRT 8.
OPSET = 17
IR_VERSION = 8
MAX_BYTES = 2_000_000_000  # This is protobuf's limit.
RUNTIME_DOMAIN = "com.microsoft"  # Its operators exist only in ONNX Runtime.

Value = str  # the name of a tensor in the graph
Operand = Value | Tensor | np.ndarray | np.generic | list[int]


class GraphBuilder:
    """A graph under construction, whose inputs and outputs have a leading batch axis."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}

    def input(self, name: str, dtype: int, shape: Sequence[int]) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, ["batch", *shape]))
        return name

    def output(self, name: str, value: Value, shape: Sequence[int] | None = None) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        full_shape: list[str | int] | None = None if shape is None else ["batch", *shape]
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, full_shape))

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Add a node with one output. Operands that are not values become constants."""
        return self._add(operator, operands, 1, attributes)[0]

    def split(self, value: Value, sizes: list[int], axis: int) -> list[Value]:
        if len(sizes) == 1:
            return [value]
        return self._add("Split", (value, sizes), len(sizes), {"axis": axis})

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=axis)

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """Add another graph's nodes, fed by `inputs`. Returns its outputs."""
        names = {given.name: value for given, value in zip(graph.input, inputs, strict=True)}
        names |= {x.name: self._value(numpy_helper.to_array(x)) for x in graph.initializer}
        names[""] = ""  # This stands for an optional input that is left out.
        for node in graph.node:
            outputs = self._add(node.op_type, [names[x] for x in node.input], len(node.output), {})
            self._nodes[-1].attribute.extend(node.attribute)
            names |= dict(zip(node.output, outputs, strict=True))
        return [names[output.name] for output in graph.output]

    def serialize(self, properties: Mapping[str, object] | None = None) -> bytes:
        constants = list(self._constants.values())
        if sum(len(constant.raw_data) for constant in constants) > MAX_BYTES:
            raise InvarError("The graph is over 2 GB, ONNX's limit. Export a smaller encoder.")
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain for node in self._nodes):
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        graph = helper.make_graph(self._nodes, "invar", self._inputs, self._outputs, constants)
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="invar"
        )
        helper.set_model_props(model, {key: str(x) for key, x in (properties or {}).items()})
        return model.SerializeToString()

    def _add(
        self, operator: str, operands: Sequence[Operand], count: int, attributes: dict[str, Any]
    ) -> list[Value]:
        name = f"{operator}_{len(self._nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        inputs = list(map(self._value, operands))
        self._nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def _value(self, operand: Operand) -> Value:
        """Equal constants are stored once, so a policy's cameras share the encoder's weights."""
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand.detach().numpy() if isinstance(operand, Tensor) else operand)
        key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return self._constants[key].name
