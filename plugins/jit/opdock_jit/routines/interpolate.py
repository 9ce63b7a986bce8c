"""Interpolation along one axis, by a table of neighbours and weights."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, minimum
from opdock_jit.codegen.arguments import Floats, Int, Offsets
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
    indices: Offsets
    """[tap, position], like the weights."""
    weights: Floats
    taps: Int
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
                    for tap in b.range(position, a.taps * a.positions, a.positions):
                        with b.when(a.weights[tap].differs(0)):  # a tap with no weight must not bring in a NaN
                            value = (a.x + (outer * a.length + a.indices[tap]) * a.inner + element).load(lanes)
                            total.value = value.multiply_add(a.weights[tap], total.value)
                    (y + element).store(total.value)


def interpolate(trace: Trace, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
    """`indices`, which must be in range, and `weights` are [tap, position]. The layout is kept."""
    order, (taps, positions) = x.order, indices.shape
    x, place = trace.contiguous(x.permuted(order)), order.index(axis)
    y = trace.empty((*x.shape[:place], positions, *x.shape[place + 1 :]))
    outer, inner = math.prod(x.shape[:place]), math.prod(x.shape[place + 1 :])
    block = ceil_div(_BLOCK_ELEMENTS, inner)
    arguments = _Arguments(
        x=x,
        y=y,
        indices=trace.contiguous(indices),
        weights=trace.contiguous(weights),
        taps=taps,
        length=x.shape[place],
        positions=positions,
        inner=inner,
        block=block,
        blocks=ceil_div(positions, block),
    )
    trace.launch(Interpolate(), arguments, outer * arguments.blocks, y.size * taps // minimum(inner, 4))
    return y.unpermuted(order)
