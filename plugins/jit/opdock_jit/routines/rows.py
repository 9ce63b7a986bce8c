"""Kernels that take statistics of a row and then rescale it: softmax and the layer normalisations."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Normalization, Output, Tensor, round_up
from opdock_jit.codegen import functions
from opdock_jit.codegen.arguments import Floats4D, Real
from opdock_jit.codegen.builder import Builder, across_lanes, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Finished, epilogue_cycles
from opdock_jit.routines.sums import first_lanes, moments, sum_of_vectors
from opdock_jit.runtime.trace import Trace


def row_lanes(target: Target) -> int:
    return 4 * target.lanes


def _row_sum(b: Builder, length: Expr, term: Callable[[Expr], Expr]) -> Expr:
    """The sum over a row of `term(position)`, a vector of `row_lanes` whose lanes beyond the row are ignored."""
    lanes = row_lanes(b.target)
    total = sum_of_vectors(b, lanes, length, lanes, lambda at, part: part + first_lanes(term(at), length - at))
    return across_lanes(total, operator.add)


def exponentiate(b: Builder, row: Pointer, length: Expr, peak: Expr) -> Expr:
    """Replace each element of a padded row by exp(element - peak), and give their sum."""

    def weight(position: Expr) -> Expr:
        value = functions.exp_of_negative((row + position).load(row_lanes(b.target)) - peak)
        (row + position).store(value)
        return value

    return _row_sum(b, length, weight)


class _Arguments(NamedTuple):
    x: Floats4D
    epsilon: Real
    finish: Finished


@dataclass(frozen=True)
class Rows(Launchable[_Arguments]):
    kind: Normalization
    name, arguments = "rows", _Arguments
    needs_few_passes = True

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        where, lanes = unravel(item, a.x.shape[1:3]), row_lanes(b.target)
        x, length = a.x + dot(where, a.x.strides), a.x.shape[3]

        def load(position: Expr, fill: float = 0) -> Expr:
            return (x + position).load_up_to(lanes, length - position, fill=fill)

        def rewrite(value: Callable[[Expr], Expr]) -> None:
            for position in b.range(0, length, lanes):
                (scratch + position).store(value(position))

        def mean_of(function: Callable[[Expr], Expr]) -> Expr:
            return _row_sum(b, length, lambda at: function(load(at))) / length.astype("float32")

        if self.kind == "layer_norm":
            centre, rest, variance = moments(mean_of, x.load())
            scale = 1 / (variance + a.epsilon).intrinsic("sqrt")
            rewrite(lambda at: (load(at) - centre - rest) * scale)
        elif self.kind == "rms_norm":
            scale = 1 / (mean_of(Expr.squared) + a.epsilon).intrinsic("sqrt")
            rewrite(lambda at: load(at) * scale)
        else:
            peaks = b.variable(b.constant(-math.inf, "float32", lanes))
            for position in b.range(0, length, lanes):
                value = load(position, -math.inf)
                (scratch + position).store(value)
                peaks.value = peaks.value.at_least(value)
            peak = across_lanes(peaks.value, Expr.at_least)
            if self.kind == "softmax":
                scale = 1 / exponentiate(b, scratch, length, peak)
                rewrite(lambda at: (scratch + at).load(lanes) * scale)
            else:
                shift = _log_of_total(b, load, length, peak)
                rewrite(lambda at: load(at) - peak - shift)
        a.finish(scratch, 0, (*where, b.integer(0)), 1, length)


def _log_of_total(b: Builder, load: Callable[[Expr], Expr], length: Expr, peak: Expr) -> Expr:
    """The peak's own 1 is kept out of the sum, where it would round the small terms away."""
    peaks = _row_sum(b, length, lambda at: load(at).equals(peak).astype("float32"))
    others = _row_sum(b, length, lambda at: load(at).equals(peak).select(0, functions.exp(load(at) - peak)))
    return functions.log1p(others + (peaks - 1) + (peak - peak))  # an infinite peak spoils its row


def normalize(trace: Trace, kind: Normalization, x: Tensor, output: Output, epsilon: float = 0.0) -> None:
    """Over the last axis. The output's first view must be contiguous."""
    if 0 in x.shape:
        return
    *leading, length = x.shape
    shape = (math.prod(leading[:-2]), *[1, 1, *leading][-2:], length)
    x = trace.reshaped(trace.with_dense_rows(x), shape)
    output = output.viewed(lambda view: trace.reshaped(view, shape))
    arguments = _Arguments(x, epsilon, finish=(output, "float32"))
    cycles = epilogue_cycles(output, 2 if kind.endswith("norm") else 6) + 100 * math.prod(leading)
    trace.launch(Rows(kind), arguments, math.prod(leading), cycles, round_up(length, 64))
