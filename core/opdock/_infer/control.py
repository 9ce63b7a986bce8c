"""Types through If, Loop, Scan and SequenceMap.

Inside a loop only the counters and the captures keep their shapes: state may change its shape on every trip.
"""

from collections.abc import Callable, Sequence

import numpy as np

from opdock._ir.graph import Graph, Node, Value
from opdock._ir.traits import counter_shapes
from opdock._ir.types import SequenceType, TensorType, ValueType, without_shape
from opdock.errors import InvalidGraph


def infer_control_flow(node: Node, visit: Callable[[Graph], None]) -> Sequence[ValueType | None]:
    if node.op_type == "If":
        branches = node.attributes["then_branch"], node.attributes["else_branch"]
        for branch in branches:
            _enter(node, branch, [], len(node.outputs), visit)
        return list(map(_either, *(branch.outputs for branch in branches)))
    body: Graph = node.attributes["body"]
    given = [value and value.type for value in node.inputs]
    if node.op_type == "Loop":
        counters = list(map(TensorType, (np.dtype(np.int64), np.dtype(bool)), counter_shapes(body)))
        _enter(node, body, [*counters, *given[2:]], 1 + max(len(node.outputs), len(given) - 2), visit)
        return [value.type and without_shape(value.type) for value in body.outputs[1:]]
    if node.op_type == "Scan":
        given = given[1:] if node.version < 9 else given
        if not 0 < node.attributes["num_scan_inputs"] <= len(given):
            raise InvalidGraph(f"The {node} has {len(given)} inputs, which does not suit its num_scan_inputs.")
        _enter(node, body, given, max(len(node.outputs), len(given) - node.attributes["num_scan_inputs"]), visit)
        return [value.type and without_shape(value.type) for value in body.outputs]
    elements = [kind.element if isinstance(kind, SequenceType) else kind for kind in given]
    _enter(node, body, elements, len(node.outputs), visit)
    return [value.type and SequenceType(without_shape(value.type)) for value in body.outputs]


def _enter(
    node: Node, body: Graph, given: Sequence[ValueType | None], results: int, visit: Callable[[Graph], None]
) -> None:
    formal = len(body.inputs) - len(node.captures)
    if formal != len(given) or len(body.outputs) < results:
        raise InvalidGraph(
            f"The {node} needs a subgraph with {len(given)} inputs and {results} outputs, "
            f"but it has {formal} and {len(body.outputs)}."
        )
    for position, (value, kind) in enumerate(zip(body.inputs, given)):
        if node.op_type == "Loop" and position < 2:
            value.type = kind
        elif isinstance(kind, TensorType) or (kind and value.type is None):
            value.type = without_shape(kind)
    visit(body)


def _either(one: Value, other: Value) -> ValueType | None:
    if one.dtype is not None and one.shape is not None and other.shape is not None and one.rank == other.rank:
        return TensorType(one.dtype, tuple(dim if dim == twin else None for dim, twin in zip(one.shape, other.shape)))
    kind = one.type or other.type
    return kind and without_shape(kind)
