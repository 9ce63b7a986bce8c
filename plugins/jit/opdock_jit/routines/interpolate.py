"""Interpolation along one axis, by a table of neighbours and weights."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, ceil_div
from opdock_jit.codegen.arguments import (
    Floats,
    Int,
    Offsets,
)
from opdock_jit.codegen.builder import Builder, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace

_BLOCK_ELEMENTS = 2048


class _Arguments(NamedTuple):
    x: Floats
    """[outer, length, inner]"""
    y: Floats
    starts: Offsets
    """Where each position's taps begin among the indices and weights, and then where they end."""
    indices: Offsets
    weights: Floats
    length: Int
    positions: Int
    inner: Int
    block: Int
    blocks: Int


@dataclass(frozen=True)
class Interpolate(Launchable[_Arguments]):
    name, arguments = "interpolate", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        outer, block = unravel(item, [a.blocks])
        for position in b.range(block * a.block, ((block + 1) * a.block).at_most(a.positions)):
            y = a.y + (outer * a.positions + position) * a.inner
            whole = a.inner // b.target.lanes * b.target.lanes
            for lanes, begin, end in ((b.target.lanes, b.integer(0), whole), (1, whole, a.inner)):
                for element in b.range(begin, end, lanes):
                    total = b.zeros(lanes)
                    for tap in b.range(a.starts[position], a.starts[position + 1]):
                        value = (a.x + (outer * a.length + a.indices[tap]) * a.inner + element).load(lanes)
                        total.value = value.multiply_add(a.weights[tap], total.value)
                    (y + element).store(total.value)


def interpolate(trace: Trace, x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    """`indices`, which must be in range, and `weights` are [tap, position]. The layout is kept."""
    order, (taps, positions) = x.order, indices.shape
    x, place = trace.contiguous(x.permuted(order)), order.index(axis)
    y = trace.empty((*x.shape[:place], positions, *x.shape[place + 1 :]))
    outer, inner = math.prod(x.shape[:place]), math.prod(x.shape[place + 1 :])
    block = ceil_div(_BLOCK_ELEMENTS, inner)
    is_read = weights.T != 0  # a tap with no weight must not bring in a NaN
    starts = np.concatenate([[0], is_read.sum(1).cumsum()]).astype(np.int64)
    arguments = _Arguments(
        x=x,
        y=y,
        starts=Tensor.constant(starts),
        indices=Tensor.constant(indices.T[is_read].astype(np.int64)),
        weights=Tensor.constant(weights.T[is_read].astype(np.float32)),
        length=x.shape[place],
        positions=positions,
        inner=inner,
        block=block,
        blocks=ceil_div(positions, block),
    )
    trace.launch(Interpolate(), arguments, outer * arguments.blocks, y.size * taps / min(inner, 4))
    return y.unpermuted(order)
