"""Formulas on their own, copies over tensors of any strides, and ramps."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from opdock.toolkit.recording import Epilogue, Output, Tensor, ceil_div, maximum, minimum, sample
from opdock_jit.codegen.arguments import Int, Offsets, Pair, integers, pointer
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.formula import Formulas, OutputWords, apply_to_block, epilogue_cycles
from opdock_jit.runtime.trace import Trace, even_blocks

_RANK = 5
_BLOCK_ELEMENTS = 4096
_TRANSPOSED_COLUMNS = 64


class _Arguments(NamedTuple):
    shape: Annotated[Any, integers(_RANK)]
    block: Pair
    blocks: Pair
    output: OutputWords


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
    needs_few_passes = True

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        corner, rows, columns = _locate(a, item)
        (target, to), (source, by) = (
            (pointer(f"uint{8 * self.size}").read(a.output), integers(_RANK).read(a.output)) for _ in "ts"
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


class _RampArguments(NamedTuple):
    y: Offsets
    count: Int
    start: Int
    step: Int


@dataclass(frozen=True)
class Ramp(Launchable[_RampArguments]):
    name, arguments = "ramp", _RampArguments

    def item(self, b: Builder, a: _RampArguments, item: Expr, scratch: Pointer) -> None:
        for index in b.range(item * _BLOCK_ELEMENTS, ((item + 1) * _BLOCK_ELEMENTS).at_most(a.count)):
            a.y[index] = a.start + index * a.step


def fill_ramp(trace: Trace, y: Tensor, start: int, step: int) -> None:
    trace.launch(Ramp(), _RampArguments(y, y.size, start, step), ceil_div(y.size, _BLOCK_ELEMENTS), y.size)


def evaluate_into(trace: Trace, epilogue: Epilogue, result: Tensor) -> None:
    output = epilogue.into(result)
    _launch(trace, Elementwise(output.formulas), output, Elementwise.name)


def copy(trace: Trace, source: Tensor, target: Tensor, name: str = "copy") -> Tensor:
    source = source.broadcast_to(target.shape)
    if source.dtype == target.dtype:
        _launch(trace, Copy(target.item_size), Output((), [target, source], []), name)
    else:
        convert = _narrow if target.dtype == "float16" else _widen
        output = Epilogue().after(convert, source, dtype=target.dtype, incoming=False).into(target)
        _launch(trace, Elementwise(output.formulas), output, name)
    return target


def _widen(x: Expr) -> Expr:
    return x.astype("float32")


def _narrow(x: Expr) -> Expr:
    return x.astype("float16")


def _launch(trace: Trace, kernel: Elementwise | Copy, output: Output, name: str) -> None:
    if 0 in output.shape:
        return
    output, width = _arranged(output, isinstance(kernel, Copy))
    for piece in output.pieces(_RANK):
        *outer, rows, columns = piece.shape
        across = even_blocks(columns, maximum(width, _BLOCK_ELEMENTS // rows), 64)
        down = even_blocks(rows, _BLOCK_ELEMENTS // minimum(across, columns))
        blocks = ceil_div(rows, down), ceil_div(columns, across)
        cycles = epilogue_cycles(piece) if width > _TRANSPOSED_COLUMNS else 2 * math.prod(piece.shape)
        arguments = _Arguments(shape=piece.shape, block=(down, across), blocks=blocks, output=piece)
        trace.launch(kernel, arguments, math.prod((*outer, *blocks)), cycles, name=name)


def _arranged(output: Output, scalar: bool) -> tuple[Output, int]:
    """The views with as few axes as can be, in the order to walk them, and the widest block to take."""
    output = output.coalesced()
    sizes, strides = output.shape, [list(map(sample, view.strides)) for view in output.views]
    axes, width = list(range(len(sizes))), _BLOCK_ELEMENTS
    if len(axes) > 1:
        crossing = next((each for each in strides if abs(each[-1]) > 1), None)
        # A copy gains more from a long inner loop than from a dense one. The guard lets longer rows do better.
        if scalar and sample(sizes[-1]) < 8 <= sample(sizes[-2]) and sizes[-1] < 8:
            axes[-2:], width = axes[:-3:-1], _TRANSPOSED_COLUMNS
        elif crossing is not None:  # its cache lines are used up by the rows of a narrow block
            nearest = min(axes[:-1], key=lambda axis: abs(crossing[axis]) or math.inf)
            axes.remove(nearest)
            axes.insert(-1, nearest)
            width = _TRANSPOSED_COLUMNS
    return output.viewed(lambda view: view.permuted(axes)), width
