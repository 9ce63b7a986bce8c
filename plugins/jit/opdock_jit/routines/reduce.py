"""Sums, means, products, maxima, minima and moments over any axes."""

import math
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdock.toolkit.recording import Reduction, Tensor, ceil_div, coincide
from opdock_jit.codegen.arguments import Bytes, Int
from opdock_jit.codegen.builder import Builder, across_lanes, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.rows import row_lanes
from opdock_jit.routines.sums import first_lanes, moments, sum_of_vectors
from opdock_jit.runtime.trace import Trace

FOLDS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": Expr.maximum,
    "min": Expr.minimum,
}


def neutral(kind: str, dtype: str) -> float:
    """What one of the `FOLDS` starts from."""
    if kind in ("sum", "product"):
        return int(kind == "product")
    low, high = (-math.inf, math.inf) if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


def lanes_of(target: Target, dtype: str) -> int:
    """The elements that fill as many registers as a stretch of a float32 row."""
    return row_lanes(target) * 4 // max(np.dtype(dtype).itemsize, 2)


class _Arguments(NamedTuple):
    x: Bytes
    """[outer, length, inner]"""
    y: Bytes
    y_stride: Int
    """From one of the moments to the next."""
    length: Int
    inner: Int
    blocks: Int
    divisor: Int


@dataclass(frozen=True)
class Reduce(Launchable[_Arguments]):
    kind: str
    dtype: str
    name, arguments = "reduce", _Arguments
    needs_few_passes = True

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        (outer, block), lanes = unravel(item, [a.blocks]), lanes_of(b.target, self.dtype)
        dtype = "uint8" if self.dtype == "bool" else self.dtype
        x, along = a.x.viewed_as(dtype) + outer * a.length * a.inner + block * lanes, a.inner.equals(1)
        # The lanes run along the reduced axis if it is the dense one, and otherwise across it.
        step, end, columns = along.select(lanes, a.inner), a.length * a.inner, a.inner - block * lanes

        def count(position: Expr) -> Expr:
            return along.select(end - position, columns)

        def joined(vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
            result = b.variable(vector)
            with b.when(along):
                result.value = across_lanes(vector, combine)
            return result.value

        def load(position: Expr, fill: float = 0) -> Expr:
            return (x + position).load_up_to(lanes, count(position), fill=fill)

        def mean(term: Callable[[Expr], Expr]) -> Expr:
            total = sum_of_vectors(b, lanes, end, step, lambda at, part: part + term(at))
            return joined(total, operator.add) / a.divisor.astype("float32")

        if (self.kind, dtype) == ("sum", "float32"):
            results = [mean(load)]
        elif self.kind == "moments":
            first = x.load_up_to(lanes, end.at_most(columns))
            first = along.select(first.lane(0), first)
            results = [*moments(lambda change: mean(lambda at: first_lanes(change(load(at)), count(at))), first)]
        else:
            combine, fill = FOLDS[self.kind], neutral(self.kind, dtype)
            folded = b.variable(b.constant(fill, dtype, lanes))
            for position in b.range(0, end, step):
                folded.value = combine(folded.value, load(position, fill))
            results = [joined(folded.value, combine)]
            if (self.kind, dtype) == ("sum", "float64"):
                results[0] /= a.divisor.astype(dtype)
            elif self.dtype == "bool":  # any byte but 0 is true
                results[0] = results[0].at_most(1)
        for index, result in enumerate(results):
            y = a.y.viewed_as(dtype) + a.y_stride * index + outer * a.inner + block * lanes
            with b.cases() as case:
                with case(along):
                    y.store(result.lane(0))
                with case():
                    y.store_up_to(result, columns)


def reduce(trace: Trace, kind: Reduction, x: Tensor, axes: Collection[int]) -> Tensor:
    """The reduced axes stay, with size 1."""
    return _launch(trace, "sum" if kind == "mean" else kind, x, axes, averages=kind == "mean")[0]


def reduce_to_moments(trace: Trace, x: Tensor, axes: Collection[int]) -> list[Tensor]:
    """The three results of `moments`."""
    return _launch(trace, "moments", x, axes, averages=True, results=3)


def _launch(
    trace: Trace, kind: str, x: Tensor, axes: Collection[int], averages: bool, results: int = 1
) -> list[Tensor]:
    order = x.order
    pattern = "".join("r" if axis in axes else "k" for axis in order if not coincide(x.shape[axis], 1))
    if "k" in pattern.strip("k") or not x.permuted(order).is_contiguous:
        order.sort(key=lambda axis: axis in axes)
    length = math.prod(x.shape[axis] for axis in axes)
    last = max(
        (place for place, axis in enumerate(order) if axis in axes and not coincide(x.shape[axis], 1)), default=-1
    )
    inner = math.prod(x.shape[axis] for axis in order[last + 1 :])
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    y = trace.empty((results, *shape), x.dtype, (0, *(axis + 1 for axis in order)))
    if y.size:
        blocks, divisor = ceil_div(inner, lanes_of(trace.target, x.dtype)), length if averages else 1
        x = trace.contiguous(x.permuted(order))
        arguments = _Arguments(x, y, y_stride=y.strides[0], length=length, inner=inner, blocks=blocks, divisor=divisor)
        items = math.prod(shape) // inner * blocks
        trace.launch(Reduce(kind, x.dtype), arguments, items, results * x.size // 4 + 40 * items)
    return [y.at(0, index) for index in range(results)]
