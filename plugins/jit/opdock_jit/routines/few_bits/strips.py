"""What both kinds of product do: prepare a row's records, and walk a strip."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias

from opdock_jit.codegen.arguments import View, view
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.few_bits.arithmetic import Arithmetic
from opdock_jit.routines.few_bits.layout import Block, Layout
from opdock_jit.routines.sums import STRETCH

Rows: TypeAlias = Annotated[Any, view("float32", 2)]
Strips: TypeAlias = Annotated[Any, view("uint8", 3)]

PREFETCH_BYTES = 2048


def prepare_row(
    arithmetic: Arithmetic, x: Pointer, depth: Expr, groups: Expr, records: Pointer, step: Expr | int
) -> None:
    """The records lie `step` words apart. Beyond its `depth`, the row counts as zeros."""
    size = arithmetic.layout.group
    for group in x.b.range(groups):
        arithmetic.prepare((x + group * size).load_up_to(size, depth - group * size), records + group * step)


def walk_strip(
    b: Builder,
    layout: Layout,
    weights: View,
    strip: Expr,
    sums: Pointer,
    totals: Pointer,
    rows: Expr,
    stride: Expr | int,
) -> Iterator[tuple[Block, Expr, Expr]]:
    """Each group, as its block, its place in that, and its place in the strip. The caller adds it to `sums`.

    Those are `rows` of the strip's width, `stride` apart, and start at zero. A deep strip is added up in stretches,
    which meet in the dense float64 `totals`.
    """
    blocks, width, length = weights.shape[1], layout.width, max(1, STRETCH // layout.groups)
    for first in b.range(0, blocks, length):
        for row in b.range(rows):
            (sums + row * stride).store(b.constant(0, "float32", width))
        for index in b.range(first, (first + length).at_most(blocks)):
            block = Block(layout, weights + (strip * blocks + index) * layout.block_bytes)
            for group in b.range(layout.groups):
                block.prefetch(group, PREFETCH_BYTES)
                yield block, group, index * layout.groups + group
        for row in b.range((blocks > length).select(rows, 0)):
            result, total = sums + row * stride, totals + row * width
            so_far = first.equals(0).select(0.0, total.load(width)) + result.load(width).astype("float64")
            total.store(so_far)
            result.store(so_far.astype("float32"))
