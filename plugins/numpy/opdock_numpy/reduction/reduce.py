"""The Reduce operators. Each function below reduces the given axes, and keeps them with a size of 1."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import integers, normalize_axis
from opdock_numpy.limits import extremes
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import average, total
from opdock_numpy.type_groups import FLOATS, INTEGERS

_Axes: TypeAlias = tuple[int, ...]
_Reduction: TypeAlias = Callable[[Array, _Axes], Array]


def _reduction(op_type: str, types: Collection[str] = ()) -> Callable[[_Reduction], _Reduction]:
    """Declare all versions: the older ones give the axes as an attribute, the newer as an input."""

    def declare(function: _Reduction) -> _Reduction:
        def reduce(
            x: Array,
            axes_input: Array | None = None,
            *,
            keepdims: int,
            axes: Sequence[int] = (),
            noop_with_empty_axes: int = 0,
        ) -> Array:
            given = {normalize_axis(axis, x.ndim) for axis in integers(axes_input, axes)}
            reduced = tuple(given if given or noop_with_empty_axes else range(x.ndim))
            result = function(x, reduced)
            return result if keepdims else result.squeeze(reduced)

        reduce.__name__ = function.__name__
        arithmetic(op_type, types={"T": types} if types else None)(reduce)
        return function

    return declare


def _count(x: Array, axes: _Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


@_reduction("ReduceSum")
def reduce_sum(x: Array, axes: _Axes) -> Array:
    return total(x, axes)


@_reduction("ReduceProd")
def reduce_product(x: Array, axes: _Axes) -> Array:
    return np.multiply.reduce(x, axes, x.dtype, keepdims=True)


@_reduction("ReduceMean", FLOATS)
def reduce_mean(x: Array, axes: _Axes) -> Array:
    return average(x, axes)


@_reduction("ReduceMean", INTEGERS)
def reduce_integer_mean(x: Array, axes: _Axes) -> Array:
    """Rounded toward zero. Quotients and remainders are summed apart, so that nothing overflows."""
    count = max(_count(x, axes), 1)
    carried, rest = np.divmod((x % count).sum(axes, keepdims=True), count)
    floor = (x // count).sum(axes, keepdims=True) + carried
    return floor + ((floor < 0) & (rest != 0))


@_reduction("ReduceMax")
def reduce_max(x: Array, axes: _Axes) -> Array:
    return x.max(axes, keepdims=True, initial=extremes(x.dtype)[0])


@_reduction("ReduceMin")
def reduce_min(x: Array, axes: _Axes) -> Array:
    return x.min(axes, keepdims=True, initial=extremes(x.dtype)[1])


@_reduction("ReduceL1")
def reduce_l1(x: Array, axes: _Axes) -> Array:
    return reduce_sum(np.abs(x), axes)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Array, axes: _Axes) -> Array:
    return reduce_sum(x * x, axes)


@_reduction("ReduceL2")
def reduce_l2(x: Array, axes: _Axes) -> Array:
    return np.sqrt(reduce_sum_square(_real(x), axes))


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Array, axes: _Axes) -> Array:
    return np.log(reduce_sum(_real(x), axes))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Array, axes: _Axes) -> Array:
    peak = reduce_max(_real(x), axes)
    shift = np.where(np.isfinite(peak), peak, 0)
    return reduce_log_sum(np.exp(x - shift), axes) + shift


def _real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)
