"""Dequantising some columns of packed weights, which are the rows of an embedding table."""

from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor
from opdock_jit.codegen.arguments import Bytes, Floats, Int
from opdock_jit.codegen.builder import Builder, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.layout import Layout, Packed
from opdock_jit.routines.few_bits.strips import Strips, block_at
from opdock_jit.runtime.trace import Trace


class _Arguments(NamedTuple):
    table: Strips
    indices: Bytes
    y: Floats
    length: Int
    depth: Int


@dataclass(frozen=True)
class LookUp(Launchable[_Arguments]):
    layout: Layout
    index_dtype: str
    name, arguments = "gather", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        index, y = a.indices.viewed_as(self.index_dtype)[item].astype("int64"), a.y + item * a.depth
        index += (index >> 63) & a.length
        with b.cases() as case:
            with case((index >= 0) & (index < a.length)):
                self._dequantize(b, a, index, y)
            with case():
                y.clear(a.depth)

    def _dequantize(self, b: Builder, a: _Arguments, index: Expr, y: Pointer) -> None:
        layout, count = self.layout, self.layout.fields_in_word
        strip, column = unravel(index, [b.integer(layout.width)])
        shifts = b.vector(range(0, 32, layout.bits), "uint32")
        for start in b.range(0, a.depth, count):
            number, word = unravel(start // count, [b.integer(layout.block_size // count)])
            block = block_at(layout, a.table, strip, number)
            fields = block.fields(b.integer(0), word, column, 1) >> shifts
            (y + start).store_up_to(block.dequantized(fields, column, 1), a.depth - start)


def look_up(trace: Trace, table: Packed, length: int, depth: int, indices: Tensor) -> Tensor:
    """An index that is out of range gives zeros, as the operator defines."""
    y = trace.empty((*indices.shape, depth))
    arguments = _Arguments(table.data, trace.contiguous(indices), y, length=length, depth=depth)
    trace.launch(LookUp(table.layout, indices.dtype), arguments, indices.size, 2 * y.size)
    return y
