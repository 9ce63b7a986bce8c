"""The Reduce operators."""

import math
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from opdock._ir.geometry import integers, normalize_axis
from opdock._ir.types import Array
from opdock.toolkit._operators.declare import Primitive, operator
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.primitives import Reduction
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import ELEMENTS, FLOATS, NUMBERS

_Axes = Collection[int]
_Reduction = Callable[[Trace, Tensor, _Axes], Tensor]


def _reduction(op_type: str, types: Collection[str], *needs: Primitive) -> Callable[[_Reduction], _Reduction]:
    """Declare a function that keeps the axes that it reduces."""

    def declare(function: _Reduction) -> _Reduction:
        def kernel(
            trace: Trace, x: Tensor, given: Array | None = None, *, axes: Sequence[int] = (), **attributes: int
        ) -> Tensor:
            every = () if attributes.get("noop_with_empty_axes") else range(x.rank)
            chosen = {normalize_axis(axis, x.rank) for axis in integers(given, axes) or every}
            y = function(trace, x, chosen)
            return y if attributes["keepdims"] else y.permuted([axis for axis in range(y.rank) if axis not in chosen])

        kernel.__name__ = re.sub(r"\B(?=[A-Z])", "_", op_type).lower()
        operator(op_type, types, needs=["reduction", *needs])(kernel)
        return function

    return declare


def _plain(kind: Reduction) -> _Reduction:
    return lambda trace, x, axes: trace.reduce(kind, x, axes) if axes else x


total = _reduction("ReduceSum", NUMBERS)(_plain("sum"))
greatest = _reduction("ReduceMax", ELEMENTS)(_plain("max"))
_reduction("ReduceMin", ELEMENTS)(_plain("min"))
_reduction("ReduceProd", NUMBERS)(_plain("product"))
_reduction("ReduceMean", FLOATS)(_plain("mean"))


@_reduction("ReduceL1", NUMBERS)
def sum_of_magnitudes(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return total(trace, trace.mapped(np.absolute, x, dtype=x.dtype), axes)


@_reduction("ReduceSumSquare", NUMBERS)
def sum_of_squares(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return total(trace, trace.mapped(_squared, x, dtype=x.dtype), axes)


@_reduction("ReduceL2", FLOATS)
def length(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return trace.mapped(np.sqrt, sum_of_squares(trace, x, axes), dtype=x.dtype)


@_reduction("ReduceLogSum", FLOATS, "function")
def log_sum(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    return trace.mapped(np.log, total(trace, x, axes), dtype=x.dtype)


@_reduction("ReduceLogSumExp", FLOATS, "function")
def log_sum_exp(trace: Trace, x: Tensor, axes: _Axes) -> Tensor:
    peak = greatest(trace, x, axes)
    terms = trace.mapped(_shifted_exp, x, peak, dtype=x.dtype)
    return trace.mapped(_shifted_log, total(trace, terms, axes), peak, dtype=x.dtype)


def _squared(x: Element) -> Element:
    return x * x


def _shifted_exp(x: Element, peak: Element) -> Element:
    return np.exp(x - _if_finite(peak))


def _shifted_log(x: Element, peak: Element) -> Element:
    return np.log(x) + _if_finite(peak)


def _if_finite(x: Element) -> Element:
    return np.where(abs(x) < math.inf, x, 0)
