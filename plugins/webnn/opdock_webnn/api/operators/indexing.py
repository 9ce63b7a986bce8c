"""Gathering and scattering. A negative index counts from the end, and one that is out of range is clamped."""

from opdock_webnn.api.operands import MLOperand
from opdock_webnn.api.operators.checks import check_axis, like, replaced, require, same_type, shaped
from opdock_webnn.api.recording import Recorder, operators


@operators
class Indexing(Recorder):
    def gather(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        check_axis(axis, input)
        return like(input, replaced(input.shape, axis, *indices.shape))

    def gather_elements(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        return _elements(input, indices, axis)

    def gather_nd(self, input: MLOperand, indices: MLOperand, *, label: str = "") -> MLOperand:
        return _slices(input, indices)

    def scatter_elements(
        self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, axis: int = 0, label: str = ""
    ) -> MLOperand:
        same_type(input, updates)
        shaped(_elements(input, indices, axis).shape, updates=updates)
        return like(input)

    def scatter_nd(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, label: str = "") -> MLOperand:
        same_type(input, updates)
        shaped(_slices(input, indices).shape, updates=updates)
        return like(input)


def _elements(input: MLOperand, indices: MLOperand, axis: int) -> MLOperand:
    check_axis(axis, input)
    require(
        indices.rank == input.rank and replaced(indices.shape, axis) == replaced(input.shape, axis),
        f"the indices {indices} may differ in shape from the input {input} only along axis {axis}",
    )
    return like(input, indices.shape)


def _slices(input: MLOperand, indices: MLOperand) -> MLOperand:
    *batch, depth = indices.shape
    require(depth <= input.rank, f"the indices {indices} are longer than the rank of the input {input}")
    return like(input, (*batch, *input.shape[depth:]))
