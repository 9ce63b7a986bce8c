"""The largest or smallest elements of each row, in order.

A row's candidates gather in a buffer. When that is full, a stable sort leaves the best, and the worst of those is the
bar that further candidates must pass. So of equal elements, the earlier wins.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, minimum
from opdock_jit.codegen.arguments import Bytes, Int, Offsets
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr, bits
from opdock_jit.runtime.trace import Trace

_SPARE_CANDIDATES = 2
_LEAST = -(2**63)


class _Arguments(NamedTuple):
    x: Bytes
    values: Bytes
    positions: Offsets
    length: Int
    count: Int
    capacity: Int
    flip: Int
    """All ones for the largest, whose keys it makes the smallest."""


@dataclass(frozen=True)
class TopK(Launchable[_Arguments]):
    dtype: str
    name, arguments = "top_k", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        x, memory = a.x.viewed_as(self.dtype) + item * a.length, scratch.viewed_as("int64")
        buffer = b.variable(0)  # where it is, of two places that sorting takes turns with
        position, filled, bar = b.variable(0), b.variable(0), b.variable(_LEAST)
        for late in b.range(a.length - a.count, a.length):  # or in a rising row, every element would be a candidate
            bar.value = bar.value.at_least(_key(x[late]) ^ a.flip)
        with b.repeat_while(lambda: position.value < a.length):
            with b.repeat_while(lambda: (position.value < a.length) & (filled.value < a.capacity)):
                key = _key(x[position.value]) ^ a.flip
                with b.when(key <= bar.value):
                    candidate = memory + (buffer.value + 2 * filled.value)
                    candidate[0], candidate[1] = key, position.value
                    filled.value += 1
                position.value += 1
            width = b.variable(1)
            with b.repeat_while(lambda: width.value < filled.value):
                other = 2 * a.capacity - buffer.value
                _merge_runs(memory + buffer.value, memory + other, filled.value, width.value)
                buffer.value, width.value = other, 2 * width.value
            filled.value, bar.value = a.count, memory[buffer.value + 2 * a.count - 2].at_least(_LEAST + 1) - 1
        for rank in b.range(a.count):
            found = memory[buffer.value + 2 * rank + 1]
            a.positions[item * a.count + rank] = found
            a.values.viewed_as(self.dtype)[item * a.count + rank] = x[found]


def _key(x: Expr) -> Expr:
    """An int64 in the order of the values. NaN is the largest, and the two zeros are equal."""
    if x.is_float:
        magnitude = abs(x).reinterpret(f"int{bits(x.dtype)}").astype("int64")
        return (x < 0).select(-magnitude, magnitude)
    return x.astype("int64") ^ (_LEAST if x.dtype == "uint64" else 0)


def _merge_runs(source: Pointer, target: Pointer, count: Expr, width: Expr) -> None:
    """Of `count` pairs of a key and a position, join each two sorted runs of `width`. No branch depends on a key."""
    b = source.b
    for start in b.range(0, count, 2 * width):
        middle, end = (start + width).at_most(count), (start + 2 * width).at_most(count)
        left, right = b.variable(start), b.variable(middle)
        for place in b.range(start, end):
            is_less = source[2 * right.value.at_most(end - 1)] < source[2 * left.value]
            takes_right = (((right.value < end) & is_less) | (left.value >= middle)).astype("int64")
            taken = left.value + ((right.value - left.value) & -takes_right)
            (target + 2 * place).store((source + 2 * taken).load(2))
            left.value, right.value = left.value + 1 - takes_right, right.value + takes_right


def top_k_of_rows(trace: Trace, x: Tensor, count: int, largest: bool) -> tuple[Tensor, Tensor]:
    """The values and their positions along the last axis, which has at least `count` elements."""
    *outer, length = x.shape
    values, positions = trace.empty((*outer, count), x.dtype), trace.empty((*outer, count), "int64")
    if values.size:
        capacity, rows = minimum(2 * count + _SPARE_CANDIDATES, length + 1), values.size // count
        arguments = _Arguments(trace.contiguous(x), values, positions, length, count, capacity, -int(largest))
        trace.launch(TopK(x.dtype), arguments, rows, 3 * x.size + 300 * values.size, scratch=8 * capacity)
    return values, positions
