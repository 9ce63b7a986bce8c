"""Reading and writing elements at indices that come from data, and so are checked."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from opdock.toolkit.recording import Tensor, Update, ceil_div, coalesce, minimum
from opdock_jit.codegen.arguments import Field, Int, Pair, integers, pointer
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace

_BLOCK_ELEMENTS = 2048
_FEWEST_AXES = 3
"""Fewer are padded to this many, so that most launches share their code."""
_COMBINATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": Expr.maximum,
    "min": Expr.minimum,
}


class _Arguments(NamedTuple):
    block: Pair
    blocks: Pair
    share: Int
    """The blocks of one item."""
    index_step: Int
    layout: Annotated[Any, Field(list, lambda words: words)]
    """The shape, the lengths and the strides of the indexed axes, and three tensors, each with its strides."""


@dataclass(frozen=True)
class Indexed(Launchable[_Arguments]):
    how: Update | Literal["read"]
    dtype: str
    index_dtype: str
    rank: int
    depth: int
    name, arguments = "gather", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        shape, lengths, steps = (integers(count).read(a.layout) for count in (self.rank, self.depth, self.depth))
        views = [
            (pointer(dtype).read(a.layout), integers(self.rank).read(a.layout))
            for dtype in (self.dtype, self.dtype, self.index_dtype)
        ]
        by_value, by_base, by_index = (strides[-1] for _, strides in views)

        def offset(indices: Pointer) -> Expr:
            total = b.integer(0)
            for axis, (length, step) in enumerate(zip(lengths, steps)):
                index = indices[a.index_step * axis].astype("int64")
                index += (index >> 63) & length
                with b.when(index.astype("uint64") >= length.astype("uint64")):
                    b.leave(1)
                total += index * step
            return total

        for block in b.range(item * a.share, (item + 1) * a.share):
            *outer, down, across = unravel(block, [*shape[1:-2], *a.blocks])
            corner = [*outer, down * a.block[0], across * a.block[1]]
            starts = [(start + dot(corner, strides), strides[-2]) for start, strides in views]
            columns = (shape[-1] - corner[-1]).at_most(a.block[1])
            for row in b.range((shape[-2] - corner[-2]).at_most(a.block[0])):
                values, base, indices = (start + row * step for start, step in starts)
                with b.cases() as case:
                    with case(by_index.equals(0) & by_value.equals(1) & by_base.equals(1)):
                        self._move_row(values, base + offset(indices), columns)
                    with case():
                        for column in b.range(columns):
                            place = base + (column * by_base + offset(indices + column * by_index))
                            self._move(values + column * by_value, place)

    def _move(self, value: Pointer, place: Pointer, lanes: int = 1) -> None:
        if self.how == "read":
            value.store(place.load(lanes))
        elif self.how == "none":
            place.store(value.load(lanes))
        else:
            place.store(_COMBINATIONS[self.how](place.load(lanes), value.load(lanes)))

    def _move_row(self, values: Pointer, places: Pointer, count: Expr) -> None:
        b, lanes = values.b, values.b.target.lanes
        whole = count // lanes * lanes
        for column in b.range(0, whole, lanes):
            self._move(values + column, places + column, lanes)
        for column in b.range(whole, count):
            self._move(values + column, places + column)


def read_at(trace: Trace, x: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, y: Tensor) -> Tensor:
    _launch(trace, "read", x, axes, base, indices, y)
    return y


def write_at(
    trace: Trace, y: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, updates: Tensor, how: Update
) -> None:
    _launch(trace, how, y, axes, base, indices, updates)


def _launch(
    trace: Trace,
    how: Update | Literal["read"],
    x: Tensor,
    axes: Sequence[int],
    base: Tensor,
    indices: Tensor,
    values: Tensor,
) -> None:
    lengths, steps = [x.shape[axis] for axis in axes], [x.strides[axis] for axis in axes]
    if not values.size:
        if not indices.size:
            return
        how, steps = "read", [0] * len(axes)  # nothing is moved, but the indices are still checked
        values = trace.empty(indices.shape[:-1], x.dtype)
        base = Tensor.scalar(0, x.dtype).broadcast_to(values.shape)
    views = values, base, indices.at(-1, 0).broadcast_to(values.shape)
    shape, strides = coalesce(values.shape, [view.strides for view in views])
    added = max(_FEWEST_AXES - len(shape), 0)
    *outer, rows, columns = shape = [*[1] * added, *shape]
    if how == "read":
        across = minimum(columns, _BLOCK_ELEMENTS)
        block = ceil_div(_BLOCK_ELEMENTS, across), across
        blocks = ceil_div(rows, block[0]), ceil_div(columns, across)
        items, share = math.prod((*outer, *blocks)), 1
    else:  # two updates may meet, so one thread makes them all, in order
        block, blocks, items, share = (rows, columns), (1, 1), 1, math.prod(outer)
    layout: list[Any] = [*shape, *lengths, *steps]
    for view, each in zip(views, strides):
        layout += view, *[0] * added, *each
    dtype = x.dtype if how in _COMBINATIONS else f"uint{8 * x.item_size}"
    text = "an axis of size {}" if len(axes) == 1 else f"axes of sizes {', '.join(['{}'] * len(axes))}"
    trace.launch(
        Indexed(how, dtype, indices.dtype, len(shape), len(axes)),
        _Arguments(block=block, blocks=blocks, share=share, index_step=indices.strides[-1], layout=layout),
        items,
        values.size // 2 + 4 * indices.size,
        complaint=(f"an index is out of range for {text}", *lengths),
        name="" if how == "read" else "scatter",
    )
