"""Sums, means, maxima and minima over any axes."""

import math
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div
from opdock_jit.codegen.builder import Builder, across_lanes, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Floats, Int, Launchable, Real
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.rows import row_lanes
from opdock_jit.runtime.trace import Trace

Kind = Literal["sum", "mean", "max", "min"]

_STRETCH = 128
"""The vectors that are combined before they join the total, so that rounding errors grow more slowly."""


_COMBINE: dict[str, tuple[Callable[[Expr, Expr], Expr], float]] = {
    "sum": (operator.add, 0.0),
    "max": (Expr.maximum, -math.inf),
    "min": (Expr.minimum, math.inf),
}


class _Arguments(NamedTuple):
    x: Floats
    """[outer, length, inner]"""
    y: Floats
    length: Int
    inner: Int
    blocks: Int
    divisor: Real


@dataclass(frozen=True)
class Reduce(Launchable[_Arguments]):
    kind: str
    name, arguments = "reduce", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        (combine, neutral), lanes = _COMBINE[self.kind], row_lanes(b.target)
        outer, block = unravel(item, [a.blocks])
        x, across = a.x + outer * a.length * a.inner + block * lanes, a.inner.equals(1)
        # The lanes run along the reduced axis if it is the dense one, and otherwise across it.
        step, end = across.select(lanes, a.inner), a.length * a.inner
        total = b.variable(b.constant(neutral, "float32", lanes))
        for start in b.range(0, end, step * _STRETCH):
            part = b.variable(b.constant(neutral, "float32", lanes))
            for position in b.range(start, (start + step * _STRETCH).at_most(end), step):
                count = across.select(end - position, a.inner - block * lanes)
                part.value = combine(part.value, (x + position).load_up_to(lanes, count, fill=neutral))
            total.value = combine(total.value, part.value)
        with b.cases() as case:
            with case(across):
                a.y[outer] = across_lanes(total.value, combine) / a.divisor
            with case():
                (a.y + outer * a.inner + block * lanes).store_up_to(total.value / a.divisor, a.inner - block * lanes)


def reduce(trace: Trace, kind: Kind, x: Tensor, axes: Collection[int]) -> Tensor:
    """The reduced axes stay, with size 1."""
    order = x.order
    pattern = "".join("r" if axis in axes else "k" for axis in order if x.shape[axis] != 1)
    if "k" in pattern.strip("k") or not x.permuted(order).is_contiguous:
        order.sort(key=lambda axis: axis in axes)
    length = math.prod(x.shape[axis] for axis in axes)
    last = max((place for place, axis in enumerate(order) if axis in axes and x.shape[axis] != 1), default=-1)
    inner = math.prod(x.shape[axis] for axis in order[last + 1 :])
    y = trace.empty([1 if axis in axes else size for axis, size in enumerate(x.shape)], order=order)
    if y.size:
        blocks = ceil_div(inner, row_lanes(trace.target))
        divisor = float(length) if kind == "mean" else 1.0
        arguments = _Arguments(trace.contiguous(x.permuted(order)), y, length, inner, blocks, divisor)
        items = y.size // inner * blocks
        trace.launch(Reduce("sum" if kind == "mean" else kind), arguments, items, x.size / 4 + 40 * items)
    return y
