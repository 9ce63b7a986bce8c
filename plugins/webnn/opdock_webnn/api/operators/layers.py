"""Reductions, matrix products and normalisations."""

from collections.abc import Sequence

from opdock_webnn.api.operands import MLOperand
from opdock_webnn.api.operators.checks import (
    broadcast,
    check_axes,
    check_axis,
    finite,
    like,
    one_of,
    require,
    same_type,
    shaped,
    stretches_to,
)
from opdock_webnn.api.recording import Recorder, operators


@operators
class Layers(Recorder):
    def _reduce(
        self, input: MLOperand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> MLOperand:
        """Over `axes`, by default all. With none, the function still applies to each element alone."""
        reduced = range(input.rank) if axes is None else check_axes(axes, input)
        kept = [axis for axis in range(input.rank) if keep_dimensions or axis not in reduced]
        return like(input, [1 if axis in reduced else input.shape[axis] for axis in kept])

    reduce_l1 = reduce_l2 = reduce_log_sum = reduce_log_sum_exp = reduce_max = reduce_mean = reduce_min = _reduce
    reduce_product = reduce_sum = reduce_sum_square = _reduce

    def _position(
        self,
        input: MLOperand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: str = "int32",
        label: str = "",
    ) -> MLOperand:
        """The index of the extreme element along an axis."""
        return MLOperand(output_data_type, self._reduce(input, axes=[axis], keep_dimensions=keep_dimensions).shape)

    arg_min = arg_max = _position

    def cumulative_sum(
        self, input: MLOperand, axis: int, *, exclusive: bool = False, reversed: bool = False, label: str = ""
    ) -> MLOperand:
        check_axis(axis, input)
        return like(input)

    def softmax(self, input: MLOperand, axis: int, *, label: str = "") -> MLOperand:
        check_axis(axis, input)
        return like(input)

    def matmul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        same_type(a, b)
        require(a.shape[-1] == b.shape[-2], f"the inner sizes of {a} and {b} differ")
        return like(a, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def gemm(
        self,
        a: MLOperand,
        b: MLOperand,
        *,
        c: MLOperand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> MLOperand:
        same_type(a, b, c)
        finite(alpha=alpha, beta=beta)
        rows, depth = a.shape[::-1] if a_transpose else a.shape
        other_depth, columns = b.shape[::-1] if b_transpose else b.shape
        require(depth == other_depth, f"the inner sizes of {a} and {b} differ")
        if c is not None:
            stretches_to(c.shape, (rows, columns))
        return like(a, (rows, columns))

    def batch_normalization(
        self,
        input: MLOperand,
        mean: MLOperand,
        variance: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        check_axis(axis, input)
        return _normalized(input, [axis], epsilon, mean=mean, variance=variance, scale=scale, bias=bias)

    def instance_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        layout: str = "nchw",
        label: str = "",
    ) -> MLOperand:
        one_of(("nchw", "nhwc"), layout=layout)
        return _normalized(input, [layout.index("c")], epsilon, scale=scale, bias=bias)

    def layer_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """Over `axes`, by default all but the first. `scale` and `bias` have those axes, in that order."""
        chosen = range(1, input.rank) if axes is None else check_axes(axes, input)
        return _normalized(input, chosen, epsilon, scale=scale, bias=bias)


def _normalized(input: MLOperand, axes: Sequence[int], epsilon: float, **parameters: MLOperand | None) -> MLOperand:
    finite(epsilon=epsilon)
    same_type(input, *parameters.values())
    shaped([input.shape[axis] for axis in axes], **parameters)
    return like(input)
