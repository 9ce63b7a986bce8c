"""The builder that kernels call. It adds shorthands, all of them made of the standard's methods."""

from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array, DType, Node, dtype_name
from opdock_webnn import MLContext, MLGraphBuilder, MLOperand


def data_type_of(dtype: DType) -> str:
    """WebNN has no bool, so truth values are uint8."""
    return "uint8" if dtype == np.bool_ else dtype_name(dtype)


def as_data(array: Array) -> Array:
    return array.view(np.uint8) if array.dtype == np.bool_ else array


def is_worth_knowing(constant: Array) -> bool:
    """A single number may become an option, and a browser may need indices to be constant. Weights are neither."""
    return constant.size <= 1 or constant.dtype in (np.int32, np.int64)


def may_be_empty(node: Node, index: int) -> bool:
    """Whether the node's kernel does without an empty input, which then comes as an array."""
    return node.op_type == "Concat" or (node.op_type, index) == ("CastLike", 1)


class Translator(MLGraphBuilder):
    def __init__(self, context: MLContext) -> None:
        super().__init__(context)
        self.known: dict[MLOperand, Array] = {}
        """The contents of the constants that are worth knowing."""
        self.node_names: dict[MLOperand, str] = {}
        """The node of the model that each computed operand stands for."""
        self._outputs: set[MLOperand] = set()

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
        return self.constant(
            (self.known[positions] if isinstance(positions, MLOperand) else positions).astype(np.int32)
        )

    def shaped(self, x: MLOperand, shape: Sequence[int]) -> MLOperand:
        return x if x.shape == tuple(shape) else self.reshape(x, shape)

    def typed(self, x: MLOperand, data_type: str) -> MLOperand:
        return x if x.data_type == data_type else self.cast(x, data_type)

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
