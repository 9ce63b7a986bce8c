"""Weights in the microkernel's panels, beyond the plain constant ones of `WeightStore.panels`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, ceil_div, coincide
from opdock_jit.codegen.arguments import Floats, Floats4D, Int
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.microkernel import folded_width
from opdock_jit.runtime.trace import Trace
from opdock_jit.runtime.weights import WeightStore

_BLOCK_DEPTH = 128


def pack_filters(store: WeightStore, matrices: Array, channels: int) -> Tensor:
    """A convolution's [group, depth, column], for pixels of this many channels in each group."""
    groups, depth, columns = matrices.shape
    width = folded_width(store.target, columns)
    if not width or channels % 2:
        return store.panels(matrices)
    packed, is_blank = store.room((groups, depth // 2, width, 2), np.dtype(np.float32))
    if is_blank:
        packed[:, :, :columns] = matrices.reshape(groups, depth // 2, 2, columns).swapaxes(2, 3)
    return Tensor.constant(packed.reshape(groups, 1, depth, width))


class _Arguments(NamedTuple):
    x: Floats4D
    packed: Floats
    panels: Int
    blocks: Int


@dataclass(frozen=True)
class Pack(Launchable[_Arguments]):
    name, arguments = "pack", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        *batch, panel, block = unravel(item, [a.x.shape[1], a.panels, a.blocks])
        (depth, columns), (down, across), width = a.x.shape[2:], a.x.strides[2:], b.target.panel
        first, column = block * _BLOCK_DEPTH, panel * width
        rows, count = (depth - first).at_most(_BLOCK_DEPTH), (columns - column).at_most(width)
        x, packed = (
            a.x + dot((*batch, first, column), a.x.strides),
            a.packed + (item // a.blocks * depth + first) * width,
        )
        with b.cases() as case:
            with case(across.equals(1)):
                for row in b.range(rows):
                    (packed + row * width).store((x + row * down).load_up_to(width, count))
            with case():
                packed.clear((count < width).select(rows * width, 0))
                for lane in b.range(count):
                    for row in b.range(rows):
                        packed[row * width + lane] = x[row * down + lane * across]


def pack_panels(trace: Trace, matrices: Tensor) -> Tensor:
    """`WeightStore.panels`, for weights that are known only in a run. Those that are broadcast are packed once."""
    *repeated, depth, columns = matrices.shape
    batch = [1 if coincide(stride, 0) and size else size for size, stride in zip(repeated, matrices.strides)]
    panels, blocks = ceil_div(columns, trace.target.panel), ceil_div(depth, _BLOCK_DEPTH)
    packed = trace.empty((*batch, panels, depth, trace.target.panel))
    x = matrices.restrided((*batch, depth, columns), matrices.strides)
    x = trace.reshaped(x, (math.prod(batch[:-1]), math.prod(batch[-1:]), depth, columns))
    trace.launch(Pack(), _Arguments(x, packed, panels, blocks), math.prod(batch) * panels * blocks, packed.size)
    return packed.broadcast_to((*repeated, *packed.shape[-3:]))
