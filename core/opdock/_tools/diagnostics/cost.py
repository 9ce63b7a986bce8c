"""The work that a node asks for, whatever a kernel does to shorten it. A multiply-add counts as two operations."""

import math
from collections.abc import Callable, Mapping, Sequence

from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS
from opdock._ir.types import TensorType, byte_count, known_sizes

_Shape = tuple[int, ...]
Types = Mapping[Value, TensorType]
"""Those of a step's values whose sizes are known."""

_SELECTING = {"Gather", "GatherElements", "GatherND", "Slice"}
_MOVING = {
    *_SELECTING,
    *SHAPE_READERS,
    *("Concat", "ConstantOfShape", "DepthToSpace", "Expand", "Flatten", "Identity", "Pad", "Reshape", "ScatterND"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


class _Shapes:
    """A node's shapes by position. One that is unknown raises KeyError."""

    def __init__(self, node: Node, types: Mapping[Value | None, TensorType]) -> None:
        self.node, self._types = node, types

    def __getitem__(self, position: int) -> _Shape:
        return known_sizes(self._types[self.node.input(position)])

    @property
    def written(self) -> int:
        return math.prod(known_sizes(self._types[self.node.outputs[0]]))


def _recurrent(shapes: _Shapes) -> int:
    return math.prod(shapes[0][:2]) * (math.prod(shapes[1]) + math.prod(shapes[2]))


def _attention(shapes: _Shapes) -> int:
    keys = shapes[1][-2] + (shapes[4][-2] if shapes.node.input(4) else 0)
    return (math.prod(shapes[0]) + shapes.written) * keys


def _einsum(shapes: _Shapes) -> int:
    sizes: dict[object, int] = {}
    for position, term in enumerate(shapes.node.attributes["equation"].replace(" ", "").split("->")[0].split(",")):
        before, _, after = term.partition("...")
        shape = shapes[position]
        for label, size in zip([*before, *range(len(before) + len(after) - len(shape), 0), *after], shape):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())


_MULTIPLY_ADDS: Mapping[str, Callable[[_Shapes], int]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), lambda shapes: shapes.written * math.prod(shapes[1][1:])),
    **dict.fromkeys(
        ("MatMul", "MatMulInteger", "QLinearMatMul", "com.microsoft.MatMulNBits"),
        lambda shapes: shapes.written * shapes[0][-1],
    ),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "Attention": _attention,
    "ConvTranspose": lambda shapes: math.prod(shapes[0]) * math.prod(shapes[1][1:]),
    "Einsum": _einsum,
    "Gemm": lambda shapes: shapes.written * shapes[0][0 if shapes.node.attributes["transA"] else 1],
    "QLinearConv": lambda shapes: shapes.written * math.prod(shapes[3][1:]),
}


PRODUCTS = _MULTIPLY_ADDS.keys()
"""The operators in which models spend most of their arithmetic."""


def is_product(node: Node) -> bool:
    return node.operator in PRODUCTS


def operations(nodes: Sequence[Node], types: Types) -> int | None:
    """Any operator that is no product and does more than move data counts one for each element."""
    total, known = 0, dict[Value | None, TensorType](types.items())
    for node in nodes:
        if is_product(node):
            try:
                total += 2 * _MULTIPLY_ADDS[node.operator](_Shapes(node, known))
            except LookupError:
                return None
        elif node.operator not in _MOVING:
            values = [value for value in (node.input(0), *node.results) if value in known]
            total += max((math.prod(known_sizes(known[value])) for value in values), default=0)
    return total


def traffic(nodes: Sequence[Node], inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
    """The bytes of reading each input and writing each output once."""
    written = sum(map(byte_count, outputs))
    read = list(map(byte_count, inputs))
    if read and nodes and nodes[0].operator in _SELECTING | SHAPE_READERS:
        read[0] = min(read[0], written)
    return sum(read) + written
