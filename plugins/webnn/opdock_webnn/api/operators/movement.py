"""Operators that rearrange elements."""

import math
from collections.abc import Sequence

from opdock.toolkit.recording import ceil_div
from opdock_webnn.api.operands import MOST_PARTS, MLOperand, Number, cast_number, unsigned, unsigned_list
from opdock_webnn.api.operators.checks import (
    check_axes,
    check_axis,
    like,
    one_of,
    replaced,
    require,
    same_type,
    stretches_to,
)
from opdock_webnn.api.recording import Recorder, operators


@operators
class Movement(Recorder):
    def reshape(self, input: MLOperand, new_shape: Sequence[int], *, label: str = "") -> MLOperand:
        result = like(input, unsigned_list(new_shape, "new_shape"))
        require(math.prod(result.shape) == math.prod(input.shape), f"cannot reshape {input} to {list(new_shape)}")
        return result

    def expand(self, input: MLOperand, new_shape: Sequence[int], *, label: str = "") -> MLOperand:
        result = like(input, unsigned_list(new_shape, "new_shape"))
        stretches_to(input.shape, result.shape)
        return result

    def transpose(self, input: MLOperand, *, permutation: Sequence[int] | None = None, label: str = "") -> MLOperand:
        if permutation is None:
            return like(input, input.shape[::-1])
        return like(input, [input.shape[axis] for axis in check_axes(permutation, input, "permutation", input.rank)])

    def reverse(self, input: MLOperand, *, axes: Sequence[int] | None = None, label: str = "") -> MLOperand:
        check_axes(() if axes is None else axes, input)
        return like(input)

    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: str = "") -> MLOperand:
        require(isinstance(inputs, tuple) and 1 <= len(inputs) <= MOST_PARTS, f"it takes 1 to {MOST_PARTS} operands")
        first = inputs[0]
        same_type(*inputs)
        check_axis(axis, first)
        for other in inputs:
            alike = other.rank == first.rank and replaced(other.shape, axis) == replaced(first.shape, axis)
            require(alike, f"{first} and {other} may differ only along axis {axis}")
        return like(first, replaced(first.shape, axis, sum(each.shape[axis] for each in inputs)))

    def split(
        self, input: MLOperand, splits: int | Sequence[int], *, axis: int = 0, label: str = ""
    ) -> list[MLOperand]:
        """`splits` is the number of equal parts, or their sizes."""
        check_axis(axis, input)
        count = len(splits) if isinstance(splits, tuple) else unsigned(splits, "splits")
        require(1 <= count <= MOST_PARTS, f"it gives 1 to {MOST_PARTS} parts")
        length = input.shape[axis]
        sizes = unsigned_list(splits, "splits", least=1) if isinstance(splits, tuple) else (length // count,) * count
        require(sum(sizes) == length, f"cannot split an axis of size {length} into {splits}")
        return [like(input, replaced(input.shape, axis, size)) for size in sizes]

    def slice(
        self,
        input: MLOperand,
        starts: Sequence[int],
        sizes: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        label: str = "",
    ) -> MLOperand:
        """`sizes` are spans of the input, from which every `strides`-th element is taken."""
        unsigned_list(starts, "starts", input.rank)
        unsigned_list(sizes, "sizes", input.rank, least=1)
        steps = (1,) * input.rank if strides is None else unsigned_list(strides, "strides", input.rank, least=1)
        require(
            all(start + size <= length for start, size, length in zip(starts, sizes, input.shape)),
            f"{list(sizes)} elements from {list(starts)} reach beyond {input}",
        )
        return like(input, [ceil_div(size, step) for size, step in zip(sizes, steps)])

    def tile(self, input: MLOperand, repetitions: Sequence[int], *, label: str = "") -> MLOperand:
        counts = unsigned_list(repetitions, "repetitions", input.rank, least=1)
        return like(input, [size * count for size, count in zip(input.shape, counts)])

    def pad(
        self,
        input: MLOperand,
        beginning_padding: Sequence[int],
        ending_padding: Sequence[int],
        *,
        mode: str = "constant",
        value: Number = 0,
        label: str = "",
    ) -> MLOperand:
        one_of(("constant", "edge", "reflection"), mode=mode)
        cast_number(value, input.data_type)
        before = unsigned_list(beginning_padding, "beginning_padding", input.rank)
        after = unsigned_list(ending_padding, "ending_padding", input.rank)
        require(
            mode != "reflection" or all(max(pads) < size for size, *pads in zip(input.shape, before, after)),
            f"a reflection's padding must be less than the sizes of {input}",
        )
        return like(input, [sum(sizes) for sizes in zip(before, input.shape, after)])

    def triangular(self, input: MLOperand, *, upper: bool = True, diagonal: int = 0, label: str = "") -> MLOperand:
        require(isinstance(diagonal, int) and -(2**31) <= diagonal < 2**31, "diagonal must be a 32-bit integer")
        return like(input)
