"""A partition for one set of input shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdock import _plugins
from opdock._contract.provider import Partition
from opdock._infer.inference import Inference
from opdock._ir.editing import live_nodes
from opdock._ir.graph import Node, Value
from opdock._ir.types import Array, TensorType


def specialized(
    graph: Partition, inputs: Sequence[tuple[tuple[int, ...], bytes]]
) -> tuple[Partition, list[int], list[Array | None]]:
    """The static partition, the positions of the inputs that it reads, and each output that has become a constant.

    `inputs` has each one's shape, and the contents of those that are host values.
    """
    inference, copies = Inference(_plugins.installed().catalog), dict[Value, Value]()
    for value, (shape, contents) in zip(graph.inputs, inputs):
        if value.dtype is None:
            raise ValueError(f"{value.name!r} is not known to be a tensor")
        copies[value] = Value(value.name, TensorType(value.dtype, shape))
        if value in graph.host_values:
            copies[value].set_constant(np.frombuffer(contents, value.dtype).reshape(shape))
    nodes = []
    for original in graph.nodes:
        copies.update({value: replace(value) for value in original.results})
        reads, writes = (
            [value and copies.get(value, value) for value in side] for side in (original.inputs, original.outputs)
        )
        node = replace(original, inputs=reads, outputs=writes)
        if function := graph.host_nodes.get(original):
            for result, array in zip(node.outputs, function([value and _contents(value, node) for value in reads])):
                if result:
                    result.set_constant(np.asarray(array))
        else:
            inference.node(node)
            nodes.append(node)
    outputs = [copies[value] for value in graph.outputs]
    nodes = live_nodes(nodes, outputs)
    read = {value for node in nodes for value in node.operands if value.const is None}
    fed = {at: copies[value] for at, value in enumerate(graph.inputs) if copies[value] in read}
    computed = [value for value in outputs if value.const is None]
    unrounded = frozenset(copies[value] for value in graph.unrounded).intersection(computed)
    static = Partition(list(fed.values()), nodes, computed, graph.name, unrounded=unrounded)
    return static, list(fed), [value.const for value in outputs]


def _contents(value: Value, reader: Node) -> Any:
    """Or, for Shape and Size, anything of the value's shape."""
    if value.const is not None:
        return value.const
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    if len(sizes) != value.rank:
        raise ValueError(f"{reader} reads the shape of {value.name!r}, which the inputs' shapes do not settle")
    return np.broadcast_to(np.empty((), value.dtype), sizes)
