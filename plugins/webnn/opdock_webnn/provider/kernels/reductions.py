"""Reductions, and the softmaxes."""

import math
from collections.abc import Callable, Sequence

from opdock.plugin import Array, Node
from opdock.toolkit import integers, normalize_axis
from opdock_webnn import MLOperand
from opdock_webnn.counterparts import REDUCTIONS
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator

_SELECTING = ("reduce_max", "reduce_min")
"""The others have sums or products on the way, which float16 may not hold though it holds the result."""


def _reducing(method: str) -> Callable[..., MLOperand]:
    def reduce(
        b: Translator,
        x: MLOperand,
        given: Array | None = None,
        *,
        keepdims: int,
        axes: Sequence[int] = (),
        noop_with_empty_axes: int = 0,
    ) -> MLOperand:
        named = {normalize_axis(axis, x.rank) for axis in integers(given, axes)}
        chosen = sorted(named) or range(0 if noop_with_empty_axes else x.rank)
        return getattr(b, method)(
            x if method in _SELECTING else b.widened(x), axes=chosen, keep_dimensions=bool(keepdims)
        )

    reduce.__name__ = method
    return reduce


for _method, _op_type in REDUCTIONS.items():
    kernel(_op_type)(_reducing(_method))


@kernel("GlobalAveragePool")
@kernel("GlobalMaxPool")
def global_pool(b: Translator, x: MLOperand, *, node: Node) -> MLOperand:
    reduce, x = (b.reduce_max, x) if node.op_type == "GlobalMaxPool" else (b.reduce_mean, b.widened(x))
    return reduce(x, axes=range(2, x.rank), keep_dimensions=True)


@kernel("ArgMax")
@kernel("ArgMin")
def position(
    b: Translator, x: MLOperand, *, axis: int, keepdims: int, select_last_index: int = 0, node: Node
) -> MLOperand:
    """The standard leaves ties open. Every back end so far gives the first."""
    axis, find = normalize_axis(axis, x.rank), b.arg_max if node.op_type == "ArgMax" else b.arg_min
    searched = b.reverse(x, axes=[axis]) if select_last_index else x
    index = find(searched, axis, keep_dimensions=bool(keepdims), output_data_type="int64")
    return b.sub(b.scalar(x.shape[axis] - 1, index), index) if select_last_index else index


@kernel("CumSum")
def cumulative_sum(b: Translator, x: MLOperand, axis: Array, *, exclusive: int, reverse: int) -> MLOperand:
    x = b.widened(x)
    return b.cumulative_sum(x, normalize_axis(axis.item(), x.rank), exclusive=bool(exclusive), reversed=bool(reverse))


@kernel("Softmax", since=13)
def softmax(b: Translator, x: MLOperand, *, axis: int) -> MLOperand:
    return b.softmax(x, normalize_axis(axis, x.rank))


@kernel("LogSoftmax", since=13)
def log_softmax(b: Translator, x: MLOperand, *, axis: int) -> MLOperand:
    """The largest terms stay out of the sum, whose logarithm is near 0 and would lose the small ones."""
    axes, wide = [normalize_axis(axis, x.rank)], b.widened(x)
    shifted = b.sub(wide, b.reduce_max(wide, axes=axes, keep_dimensions=True))
    largest = b.cast(b.equal(shifted, b.scalar(0, wide)), "float32")
    small, ties = (
        b.reduce_sum(each, axes=axes, keep_dimensions=True) for each in (b.sub(b.exp(shifted), largest), largest)
    )
    return b.sub(shifted, log1p(b, b.add(small, b.linear(ties, beta=-1))))


@kernel("Log1p")
def log1p(b: Translator, x: MLOperand) -> MLOperand:
    """Goldberg's correction for the rounding of 1 + x."""
    wide = b.widened(x)
    total = b.linear(wide, beta=1)
    kept = b.linear(total, beta=-1)
    corrected = b.where(b.equal(kept, wide), b.log(total), b.mul(b.log(total), b.div(wide, kept)))
    return b.where(b.equal(kept, b.scalar(0, wide)), wide, corrected)


@kernel("Softmax", until=12)
@kernel("LogSoftmax", until=12)
def softmax_flattened(b: Translator, x: MLOperand, *, axis: int, node: Node) -> MLOperand:
    """Before opset 13, every axis from `axis` on is normalised together."""
    axis = normalize_axis(axis, x.rank)
    rows = b.shaped(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    return b.shaped((softmax if node.op_type == "Softmax" else log_softmax)(b, rows, axis=axis), x.shape)
