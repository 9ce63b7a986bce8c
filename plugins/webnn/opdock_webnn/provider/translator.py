"""The builder that kernels call. It adds shorthands, all of them made of the standard's methods."""

from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np

from opdock.plugin import Array, DType, Node, dtype_name
from opdock_webnn import MLContext, MLGraphBuilder, MLOperand
from opdock_webnn.api.operands import MOST_PARTS, cast_number

FEW_BITS = ("int2", "uint2", "int4", "uint4")
"""Taken only for quantised weights, whose kernels read their contents."""
_OPTIONAL_CONTENTS = ("CastLike", 1), ("GroupQueryAttention", 3), ("GroupQueryAttention", 4)


def data_type_of(dtype: DType) -> str:
    """WebNN has no bool, so truth values are uint8."""
    return "uint8" if dtype == np.bool_ else dtype_name(dtype)


def as_data(array: Array) -> Array:
    """Any byte but 0 is true, and WebNN gets it as 1."""
    if array.dtype.name in FEW_BITS:
        return array.astype(np.int8)
    return np.asarray(array.view(np.uint8) != 0).view(np.uint8) if array.dtype == np.bool_ else array


def may_be_empty(node: Node, index: int) -> bool:
    """Whether the node's kernel does without an empty input, which then comes as an array."""
    return node.op_type in ("Concat", "Attention") or (node.op_type, index) in _OPTIONAL_CONTENTS


class Check(NamedTuple):
    """Something that is an error in ONNX. WebNN reports none, so the graph computes whether it has happened."""

    failed: MLOperand
    """int32[1]."""
    complaint: str


class QuantizedWeight(NamedTuple):
    """Stands for `(values - zero_point) * scale`. All have three axes, and the last two broadcast to the first."""

    values: Array
    scale: Array | None
    zero_point: Array | None


class Translator(MLGraphBuilder):
    def __init__(self, context: MLContext) -> None:
        super().__init__(context)
        self.known: dict[MLOperand, Array] = {}
        """The contents of constants. They may become options, or show that a check is not needed."""
        self.node_names: dict[MLOperand, str] = {}
        """The node of the model that each computed operand stands for."""
        self.floats: dict[MLOperand, MLOperand] = {}
        """For integers that were cast from whole numbers, those. Chromium's casts take longer than its convolutions."""
        self.checks: list[Check] = []
        self._outputs: set[MLOperand] = set()

    def forbid(self, condition: MLOperand, complaint: str) -> None:
        """Make it an error for the run if any element of the condition is true."""
        self.checks.append(Check(self.shaped(self.reduce_max(self.cast(condition, "int32")), [1]), complaint))

    def failures(self) -> MLOperand:
        """An output with an element for each check, which is 1 where that has failed."""
        flags = [check.failed for check in self.checks]
        groups = [self.concat(flags[at : at + MOST_PARTS], 0) for at in range(0, len(flags), MOST_PARTS)]
        return groups[0] if len(groups) == 1 else self.concat(groups, 0)

    def fed(self, name: str, like: Array) -> MLOperand:
        """The input that takes such arrays, once `as_data` has been applied to them."""
        return self.input(name, data_type_of(like.dtype), like.shape)

    def known_constant(self, contents: Array) -> MLOperand:
        """With no copy, for an array that never changes."""
        operand = self.constant(self._context._constant_tensor_of(as_data(contents)))
        self.known[operand] = contents
        return operand

    def dequantized(self, weight: QuantizedWeight) -> MLOperand:
        """As float32."""
        y = self.cast(self.known_constant(weight.values), "float32")
        for apply, parameter in (self.sub, weight.zero_point), (self.mul, weight.scale):
            if parameter is not None:
                y = apply(y, self.typed(self.known_constant(parameter), "float32"))
        return y

    def as_output(self, x: MLOperand) -> MLOperand:
        """An input or a constant cannot be an output, and Chromium takes no operand under two names."""
        if x not in self.node_names or x in self._outputs:
            x = self.reshape(x, x.shape)  # Chromium's identity lacks some types
        self._outputs.add(x)
        return x

    def scalar(self, number: float, like: MLOperand) -> MLOperand:
        return self.constant(like.data_type, number)

    def indices(self, positions: MLOperand | Array) -> MLOperand:
        """As int32, which every browser takes, and still constant if they were."""
        if isinstance(positions, MLOperand) and positions not in self.known:
            return self.typed(positions, "int32")
        return self.known_constant(
            (self.known[positions] if isinstance(positions, MLOperand) else positions).astype(np.int32)
        )

    def shaped(self, x: MLOperand, shape: Sequence[int]) -> MLOperand:
        return x if x.shape == tuple(shape) else self.reshape(x, shape)

    def typed(self, x: MLOperand, data_type: str) -> MLOperand:
        if data_type == "float32" and x in self.floats:
            return self.floats[x]
        return x if x.data_type == data_type else self.cast(x, data_type)

    @overload
    def widened(self, x: MLOperand) -> MLOperand: ...
    @overload
    def widened(self, x: None) -> None: ...
    def widened(self, x: MLOperand | None) -> MLOperand | None:
        """float16 as float32, for a kernel whose intermediate values need the range or the precision."""
        return self.cast(x, "float32") if x is not None and x.data_type == "float16" else x

    def holding(self, x: MLOperand, *options: float) -> MLOperand:
        """In a type that holds these numbers exactly, since WebNN converts an option to its operand's type."""
        return x if all(cast_number(each, x.data_type).item() == each for each in options) else self.widened(x)

    def along(self, x: MLOperand, axis: int, rank: int) -> MLOperand:
        """A vector, shaped to broadcast along one of `rank` axes."""
        return self.shaped(x, [x.shape[0] if each == axis else 1 for each in range(rank)])

    def cut(self, x: MLOperand, spans: dict[int, range]) -> MLOperand:
        """The positions that each range gives of its axis."""
        backward = [axis for axis, span in spans.items() if span.step < 0 and len(span) > 1]
        forward = [spans.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        forward = [span[::-1] if span.step < 0 else span for span in forward]
        if tuple(map(len, forward)) != x.shape:
            steps = [span.step if len(span) > 1 else 1 for span in forward]
            sizes = [(len(span) - 1) * step + 1 for span, step in zip(forward, steps)]
            x = self.slice(x, [span.start for span in forward], sizes, strides=steps if max(steps) > 1 else None)
        return self.reverse(x, axes=backward) if backward else x
