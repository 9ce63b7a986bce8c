"""Sums that stay accurate however long they are.

In float32 each term is rounded to the precision of the total so far, so the error grows with the count. Terms are
therefore added in float32 for a short stretch only, and the stretches in float64.
"""

import math
from collections.abc import Callable

from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.values import Expr

STRETCH = 128
"""The terms of one."""
_FAR = 16
"""A mean of more standard deviations than this has a rounding error that shows in the normalised values."""


def long_sum(b: Builder, end: Expr, step: Expr | int, stretch: Callable[[Expr, Expr], Expr]) -> Expr:
    """The sum over the positions from 0 to `end`, given the float32 sum from one position to another."""
    length = b.integer(step) * STRETCH
    result = b.variable(stretch(b.integer(0), end.at_most(length)))
    with b.when(end > length):
        total = b.variable(result.value.astype("float64"))
        for start in b.range(length, end, length):
            total.value += stretch(start, (start + length).at_most(end)).astype("float64")
        result.value = total.value.astype("float32")
    return result.value


def sum_of_vectors(b: Builder, lanes: int, end: Expr, step: Expr | int, add: Callable[[Expr, Expr], Expr]) -> Expr:
    """The same, given a function that adds the term at a position to a vector."""

    def stretch(start: Expr, stop: Expr) -> Expr:
        part = b.zeros(lanes)
        for position in b.range(start, stop, step):
            part.value = add(position, part.value)
        return part.value

    return long_sum(b, end, step, stretch)


def first_lanes(vector: Expr, count: Expr, fill: float = 0) -> Expr:
    """The vector with `fill` in its lanes from `count` on."""
    b, result = vector.b, vector.b.variable(vector)
    with b.when(count < vector.lanes):
        result.value = (b.lane_numbers(vector.lanes) < count.at_least(0).astype("int32")).select(vector, fill)
    return result.value


def moments(mean_of: Callable[[Callable[[Expr], Expr]], Expr], first: Expr) -> tuple[Expr, Expr, Expr]:
    """The mean, as a centre and the rest that float32 cannot hold with it, and the variance.

    `mean_of` averages a function of the elements, of which `first` is one.
    """
    b, mean = first.b, mean_of(lambda x: x)
    spread = mean_of(lambda x: (x - mean).squared())
    results = [b.variable(value) for value in (mean, mean.like(0), spread)]
    is_near = (abs(mean) <= spread.intrinsic("sqrt") * _FAR) & (spread < math.inf)
    with b.when((~is_near).any()):
        centre = first + mean_of(lambda x: x - first)  # exact if all are equal
        rest = mean_of(lambda x: x - centre)
        for result, better in zip(results, (centre, rest, mean_of(lambda x: (x - centre - rest).squared()))):
            result.value = is_near.select(result.value, better)
    return results[0].value, results[1].value, results[2].value
