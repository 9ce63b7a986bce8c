"""From a builder's operations to the ONNX graph that the back end compiles."""

from collections.abc import Mapping

import numpy as np

from opdock.plugin import Graph, Node, TensorType, Value
from opdock_webnn.api.operands import MLOperand, Operation, Source
from opdock_webnn.lowering import elementwise, layers, movement, recurrent, spatial  # noqa: F401 - they fill RULES
from opdock_webnn.lowering.emitter import RULES, Emitter

OPSETS = {"": 23}


def lower(sources: Mapping[MLOperand, Source], outputs: Mapping[str, MLOperand]) -> Graph:
    """The graph's inputs are in the order of `sources`."""
    values: dict[MLOperand, Value] = {}
    nodes: list[Node] = []
    for operand, source in sources.items():
        if isinstance(source, str):
            values[operand] = Value(source, TensorType(np.dtype(operand.data_type), operand.shape))
        elif not isinstance(source, Operation):
            values[operand] = Value.constant(f"constant{len(values)}", source)
        elif operand not in values:
            rule = RULES[source.name]
            emitter = Emitter(source, values, nodes, rule)
            emitter.deliver(rule.function(emitter, **source.arguments))
    inputs = [values[operand] for operand, source in sources.items() if isinstance(source, str)]
    return Graph(inputs, nodes, [values[operand] for operand in outputs.values()], "webnn")
