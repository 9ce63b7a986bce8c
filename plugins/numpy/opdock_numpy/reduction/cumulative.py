"""Running totals along an axis."""

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import sum_type


@arithmetic("CumSum")
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _accumulate(np.add, x, axis, exclusive, reverse)


@arithmetic("CumProd")
def cumulative_product(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _accumulate(np.multiply, x, axis, exclusive, reverse)


@arithmetic("LogCumSumExp")
def log_cumulative_sum_exp(x: Array, *, axis: int) -> Array:
    """In float64, because late in a long float32 series each further term would round to nothing."""
    return np.logaddexp.accumulate(x, normalize_axis(axis, x.ndim), np.float64)


def _accumulate(ufunc: np.ufunc, x: Array, axis: Array, exclusive: int, reverse: int) -> Array:
    position = normalize_axis(int(scalar(axis, "axis")), x.ndim)
    result = np.empty(x.shape, x.dtype)
    terms, totals = (each.swapaxes(0, position)[:: -1 if reverse else 1] for each in (x, result))
    if exclusive:
        totals[:1] = ufunc.identity
        terms, totals = terms[:-1], totals[1:]
    ufunc.accumulate(terms, 0, sum_type(x.dtype, len(terms)), totals)
    return result
