"""What both kinds of product do: prepare a row's records, and walk down the strips."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

from opdock_jit.codegen.arguments import View, view
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.arithmetic import Arithmetic
from opdock_jit.routines.few_bits.layout import Block, Layout
from opdock_jit.routines.sums import STRETCH

Rows: TypeAlias = Annotated[Any, view("float32", 2)]
Strips: TypeAlias = Annotated[Any, view("uint8", 3)]


def prepare_row(
    arithmetic: Arithmetic, x: Pointer, depth: Expr, groups: Expr, records: Pointer, step: Expr | int
) -> None:
    """The records lie `step` words apart. Beyond its `depth`, the row counts as zeros."""
    size = arithmetic.layout.group
    for group in x.b.range(groups):
        arithmetic.prepare((x + group * size).load_up_to(size, depth - group * size), records + group * step)


def block_at(layout: Layout, weights: View, strip: Expr, index: Expr) -> Block:
    return Block(layout, weights + strip * weights.strides[0] + index * layout.block_bytes)


def walk_depth(
    layout: Layout, blocks: Expr, sums: Pointer, totals: Pointer, count: Expr, stride: Expr | int
) -> Iterator[tuple[Expr, Expr]]:
    """Each group of a strip, as its block's index and its place in that. The caller adds its products to `sums`.

    Those are `count` lines of a strip's width, `stride` apart, and start at zero. A deep strip is added up in
    stretches, which meet in the dense float64 `totals`.
    """
    b, width, length = sums.b, layout.width, max(1, STRETCH // layout.groups)
    for first in b.range(0, blocks, length):
        for line in b.range(count):
            (sums + line * stride).store(b.constant(0, "float32", width))
        for index in b.range(first, (first + length).at_most(blocks)):
            for group in b.range(layout.groups):
                yield index, group
        for line in b.range((blocks > length).select(count, 0)):
            result, total = sums + line * stride, totals + line * width
            so_far = first.equals(0).select(0.0, total.load(width)) + result.load(width).astype("float64")
            total.store(so_far)
            result.store(so_far.astype("float32"))
