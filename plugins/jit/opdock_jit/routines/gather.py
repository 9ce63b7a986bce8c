"""Taking slices by indices that come from data, and so are checked."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, maximum
from opdock_jit.codegen.arguments import Bytes, Int
from opdock_jit.codegen.builder import Builder, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace

_BLOCK_ELEMENTS = 2048


class _Arguments(NamedTuple):
    x: Bytes
    """[outer, length, inner]"""
    indices: Bytes
    y: Bytes
    length: Int
    inner: Int
    taken: Int
    block: Int
    blocks: Int


@dataclass(frozen=True)
class Gather(Launchable[_Arguments]):
    size: int
    index_dtype: str
    name, arguments = "gather", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        outer, block = unravel(item, [a.blocks])
        x, y = (pointer.viewed_as(f"uint{8 * self.size}") for pointer in (a.x, a.y))
        for place in b.range(block * a.block, ((block + 1) * a.block).at_most(a.taken)):
            index = a.indices.viewed_as(self.index_dtype)[place].astype("int64")
            with b.when((index < -a.length) | (index >= a.length)):
                b.leave(1)
            source = x + (outer * a.length + (index < 0).select(index + a.length, index)) * a.inner
            target = y + (outer * a.taken + place) * a.inner
            with b.cases() as case:
                with case(a.inner.equals(1)):
                    target.store(source.load())
                with case():
                    target.copy_from(source, a.inner)


def gather(trace: Trace, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The result keeps the layout of `x` where the indices are a vector."""
    order = x.order if indices.rank == 1 else list(range(x.rank))
    x, place = trace.contiguous(x.permuted(order)), order.index(axis)
    y = trace.empty((*x.shape[:place], *indices.shape, *x.shape[place + 1 :]), x.dtype)
    outer, length, inner = math.prod(x.shape[:place]), x.shape[place], math.prod(x.shape[place + 1 :])
    if not outer:  # nothing is copied, but the indices are still checked
        outer, inner = 1, 0
    block = ceil_div(_BLOCK_ELEMENTS, maximum(inner, 1))
    blocks = ceil_div(indices.size, block)
    indices = trace.contiguous(indices)
    arguments = _Arguments(x, indices, y, length=length, inner=inner, taken=indices.size, block=block, blocks=blocks)
    cycles = outer * indices.size * (8 + inner // 2)
    complaint = "an index is out of range for an axis of size {}", length
    trace.launch(Gather(x.item_size, indices.dtype), arguments, outer * blocks, cycles, complaint=complaint)
    return y.unpermuted(order) if indices.rank == 1 else y
