"""Formulas on their own, and copies, over tensors of any strides."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable, Pair, Rest
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Formulas, Output, Tail, apply_to_block
from opdock_jit.runtime.templates import templated
from opdock_jit.runtime.tensor import Buffer, Tensor, broadcast_shapes, coalesce, item_size
from opdock_jit.runtime.trace import Trace, ceil_div, even_blocks

_RANK = 5
_BLOCK_ELEMENTS = 4096
_TRANSPOSED_COLUMNS = 64


class _Arguments(NamedTuple):
    shape: Annotated[Any, lambda words: words.integers(_RANK)]
    block: Pair
    blocks: Pair
    output: Rest


def _locate(a: _Arguments, item: Expr) -> tuple[list[Expr], Expr, Expr]:
    """The corner, rows and columns of an item's block."""
    *outer, down, across = unravel(item, [*a.shape[1:-2], *a.blocks])
    row, column = down * a.block[0], across * a.block[1]
    return [*outer, row, column], (a.shape[-2] - row).at_most(a.block[0]), (a.shape[-1] - column).at_most(a.block[1])


@dataclass(frozen=True)
class Elementwise(Launchable[_Arguments]):
    formulas: Formulas
    name, arguments = "elementwise", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        apply_to_block(b, self.formulas, a.output, *_locate(a, item))


@dataclass(frozen=True)
class Copy(Launchable[_Arguments]):
    size: int
    name, arguments = "copy", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        corner, rows, columns = _locate(a, item)
        (target, to), (source, by) = (
            (a.output.pointer(f"uint{8 * self.size}"), a.output.integers(_RANK)) for _ in "ts"
        )
        target, source = target + dot(corner, to), source + dot(corner, by)
        lanes = b.target.lanes
        for row in b.range(rows):
            writing, reading = target + row * to[-2], source + row * by[-2]
            with b.cases() as case:
                with case(to[-1].equals(1) & by[-1].equals(1)):
                    writing.copy_from(reading, columns)
                with case(to[-1].equals(1) & by[-1].equals(0)):
                    for column in b.range(0, columns, lanes):
                        (writing + column).store_up_to(reading.load().splat(lanes), columns - column)
                with case():
                    for column in b.range(0, columns - 3, 4):
                        for step in range(4):
                            writing[(column + step) * to[-1]] = reading[(column + step) * by[-1]]
                    for column in b.range(columns // 4 * 4, columns):
                        writing[column * to[-1]] = reading[column * by[-1]]


def evaluate(trace: Trace, tail: Tail) -> Tensor:
    """Run a tail that needs no incoming value. The result is laid out like its first full-sized operand."""
    shape = broadcast_shapes(*(operand.shape for operand in tail.operands))
    model = next((each for each in tail.operands if each.shape == shape and 0 not in each.strides), None)
    result = trace.empty(shape, tail.dtype(), model.order if model else None)
    evaluate_into(trace, tail, result)
    return result


def evaluate_into(trace: Trace, tail: Tail, result: Tensor) -> None:
    output = tail.into(result)
    _launch(trace, Elementwise(output.formulas), output)


def mapped(trace: Trace, function: Callable[..., Expr], *operands: Tensor, dtype: str = "float32") -> Tensor:
    return evaluate(trace, Tail().after(function, *operands, dtype=dtype, incoming=False))


def apply_tail(trace: Trace, tail: Tail, x: Tensor) -> Tensor:
    return evaluate(trace, tail.after(identity, x, dtype=x.dtype, incoming=False)) if tail.formulas else x


def identity(x: Expr) -> Expr:
    return x


def copy(trace: Trace, source: Tensor, target: Tensor) -> Tensor:
    _launch(trace, Copy(item_size(target.dtype)), Output((), [target, source.broadcast_to(target.shape)], []))
    return target


def contiguous(trace: Trace, x: Tensor) -> Tensor:
    return x if x.is_contiguous else copy(trace, x, trace.empty(x.shape, x.dtype))


def with_dense_rows(trace: Trace, x: Tensor, overread: int = 1) -> Tensor:
    """The tensor with its last axis dense in memory, and safe to read up to a multiple of `overread`."""
    ragged = x.shape[-1] % overread != 0
    if not x.has_dense_rows or (ragged and x.buffer.base != Buffer.ARENA):
        x = copy(trace, x, trace.empty(x.shape, x.dtype))
    if ragged:
        trace.overread.add(x.buffer)
    return x


def reshaped(trace: Trace, x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.view(shape) or reshaped(trace, contiguous(trace, x), shape)


@templated
def _launch(trace: Trace, kernel: Elementwise | Copy, output: Output) -> None:
    if 0 in output.shape:
        return
    output, width = _arranged(output, isinstance(kernel, Copy))
    for piece in _pieces(output):
        *outer, rows, columns = piece.shape
        across = even_blocks(columns, max(width, _BLOCK_ELEMENTS // rows), 64)
        down = even_blocks(rows, _BLOCK_ELEMENTS // min(across, columns))
        blocks = ceil_div(rows, down), ceil_div(columns, across)
        cycles = math.prod(piece.shape) * (piece.cycles if width > _TRANSPOSED_COLUMNS else 2)
        trace.launch(
            kernel, _Arguments(piece.shape, (down, across), blocks, piece.words), math.prod((*outer, *blocks)), cycles
        )


def _arranged(output: Output, scalar: bool) -> tuple[Output, int]:
    """The views with as few axes as can be, in the order to walk them, and the widest block to take."""
    order = output.views[0].order
    sizes, strides = coalesce(
        [output.shape[axis] for axis in order], [[view.strides[axis] for axis in order] for view in output.views]
    )
    axes, width = list(range(len(sizes))), _BLOCK_ELEMENTS
    if len(axes) > 1:
        crossing = next((each for each in strides if abs(each[-1]) > 1), None)
        if scalar and sizes[-1] < 8 <= sizes[-2]:  # a copy gains more from a long inner loop than from a dense one
            axes[-2:], width = axes[:-3:-1], _TRANSPOSED_COLUMNS
        elif crossing is not None:  # its cache lines are used up by the rows of a narrow block
            nearest = min(axes[:-1], key=lambda axis: abs(crossing[axis]) or math.inf)
            axes.remove(nearest)
            axes.insert(-1, nearest)
            width = _TRANSPOSED_COLUMNS
    padding = max(0, _RANK - len(axes))
    shape = [1] * padding + [sizes[axis] for axis in axes]
    views = [
        view.restrided(shape, [1] * padding + [each[axis] for axis in axes])
        for view, each in zip(output.views, strides)
    ]
    return Output(output.formulas, views, output.uniforms), width


def _pieces(output: Output) -> Iterator[Output]:
    """Views of no more axes than the routines have: the shortest outer ones are walked here."""
    extra = len(output.shape) - _RANK
    if not extra:
        yield output
        return
    outer = sorted(range(len(output.shape) - 2), key=output.shape.__getitem__)
    views = [view.permuted([*outer[:extra], *sorted(outer[extra:]), -2, -1]) for view in output.views]
    for index in itertools.product(*map(range, views[0].shape[:extra])):
        pieces = [
            view.restrided(view.shape[extra:], view.strides[extra:], sum(i * s for i, s in zip(index, view.strides)))
            for view in views
        ]
        yield Output(output.formulas, pieces, output.uniforms)
