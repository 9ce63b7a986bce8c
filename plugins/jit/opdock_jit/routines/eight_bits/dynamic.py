"""DynamicQuantizeLinear in two launches: the range of each part, and then the steps."""

from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, maximum, round_up
from opdock_jit.codegen.arguments import Bytes, Floats, Int
from opdock_jit.codegen.builder import Builder, across_lanes
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.eight_bits.rounding import divide_into_steps, round_to_steps
from opdock_jit.runtime.trace import Trace

_MOST_PARTS, _SHORTEST_PART = 64, 8192
_VECTORS = 4


class _Arguments(NamedTuple):
    x: Floats
    size: Int
    part: Int
    parts: Int
    ranges: Floats
    """The least of each part, and after `_MOST_PARTS` the greatest. Both include 0, and are NaN if any value is."""
    y: Bytes
    scale: Floats
    zero_point: Bytes


def _part(a: _Arguments, item: Expr, lanes: int) -> tuple[Expr, Expr, Expr]:
    """Where it begins, where its whole vectors end, and where it does."""
    begin, end = item * a.part, ((item + 1) * a.part).at_most(a.size)
    return begin, begin + ((end - begin) & -lanes), end


@dataclass(frozen=True)
class FindRange(Launchable[_Arguments]):
    name, arguments = "range", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        lanes = _VECTORS * b.target.lanes
        (begin, whole, end), low, high, odd = _part(a, item, lanes), *(b.zeros(lanes) for _ in range(3))

        def include(x: Expr) -> None:
            low.value, high.value = x.at_most(low.value), x.at_least(high.value)
            odd.value = (odd.value.reinterpret("int32") | x.differs(x).select(x.constant(-1, "int32"), 0)).reinterpret(
                "float32"
            )

        for at in b.range(begin, whole, lanes):
            include((a.x + at).load(lanes))
        with b.when(whole < end):
            include((a.x + whole).load_up_to(lanes, end - whole))
        a.ranges[item] = across_lanes(low.value + odd.value, Expr.minimum)
        a.ranges[item + _MOST_PARTS] = across_lanes(high.value + odd.value, Expr.maximum)


@dataclass(frozen=True)
class QuantizeToRange(Launchable[_Arguments]):
    name, arguments = "quantize", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        low, high, lanes = b.zeros(1), b.zeros(1), _VECTORS * b.target.lanes
        for part in b.range(a.parts):
            low.value, high.value = low.value.minimum(a.ranges[part]), high.value.maximum(a.ranges[part + _MOST_PARTS])
        scale = (high.value > low.value).select((high.value - low.value) / 255, 1)
        zero_point = round_to_steps(-low.value / scale, b.constant(0, "uint8"))
        with b.when(item.equals(0)):
            a.scale[0], a.zero_point[0] = scale, zero_point
        begin, whole, end = _part(a, item, lanes)
        for at in b.range(begin, whole, lanes):
            (a.y + at).store(divide_into_steps((a.x + at).load(lanes), scale, zero_point))
        for at in b.range(whole, end):
            a.y[at] = round_to_steps(a.x[at] / scale, zero_point)


def quantize(trace: Trace, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The steps, laid out like `x`, and their scale and zero point."""
    if not x.permuted(x.order).is_contiguous:
        x = trace.relayout(x)
    results = trace.empty(x.shape, "uint8", x.order), trace.empty(()), trace.empty((), "uint8")
    part = round_up(maximum(ceil_div(x.size, _MOST_PARTS), _SHORTEST_PART), 64)
    parts = maximum(ceil_div(x.size, part), 1)
    shared = x, x.size, part, parts, trace.empty((2 * _MOST_PARTS,))
    trace.launch(FindRange(), _Arguments(*shared, *results), parts, x.size // 4)
    trace.launch(QuantizeToRange(), _Arguments(*shared, *results), parts, x.size // 2)
    return results
