"""The code that takes a kernel's results through its epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdock.toolkit.recording import Formula, Output, apply_formulas
from opdock_jit.codegen.builder import Builder, dot
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Routine, Words
from opdock_jit.codegen.values import Expr

Formulas = tuple[Formula, ...]


def epilogue_cycles(output: Output) -> float:
    """A rough cost for each element."""
    return (len(output.views) + sum(len(formula.operations) for formula in output.formulas)) / 4


def output_words(output: Output) -> list[Any]:
    """What `apply_to_block` reads."""
    return [[(view, view.strides) for view in output.views], output.uniforms]


@dataclass(frozen=True)
class Finish(Routine):
    """Takes rows of results from a kernel's scratch memory through the epilogue to a 4-D output.

    It is a routine of its own so that a heavy kernel is compiled once, whatever follows it.
    """

    formulas: Formulas
    incoming: str = "float32"
    parameter_count = 10

    def build(self, b: Builder) -> None:
        start, bases, source, source_stride, image, height, row, rows, column, columns = b.parameters
        incoming = Pointer.at(source, self.incoming), source_stride
        apply_to_block(b, self.formulas, Words(start, bases), (image, height, row, column), rows, columns, incoming)


def finish(
    routine: Expr,
    output: Words,
    source: Pointer,
    stride: Expr | int,
    corner: Sequence[Expr],
    rows: Expr | int,
    columns: Expr,
) -> None:
    """Call a `Finish` on a block of the output's last two axes, which starts at the coordinates `corner`."""
    routine.b.call(routine, output.next, output.bases, source, stride, *corner[:3], rows, corner[3], columns)


class _Stream(NamedTuple):
    start: Pointer
    row_stride: Expr
    column_stride: Expr


def apply_to_block(
    b: Builder,
    formulas: Formulas,
    words: Words,
    corner: Sequence[Expr],
    rows: Expr,
    columns: Expr,
    incoming: tuple[Pointer, Expr] | None = None,
) -> None:
    """Emit the loops over one block of an `Output`. Incoming rows may be read beyond their end."""

    def stream(dtype: str) -> _Stream:
        start, strides = words.pointer(dtype), words.integers(len(corner))
        return _Stream(start + dot(corner, strides), *strides[-2:])

    leaves = [leaf for formula in formulas for leaf in formula.leaves]
    result = stream(formulas[-1].dtype if formulas or incoming is None else incoming[0].dtype)
    streams = {index: stream(leaf.dtype) for index, leaf in enumerate(leaves) if not leaf.uniform}
    uniforms = {index: words.pointer(leaf.dtype).load() for index, leaf in enumerate(leaves) if leaf.uniform}
    dense = result.column_stride.equals(1)
    for each in streams.values():
        dense &= each.column_stride.equals(1)
    narrow, wide = b.target.lanes, 2 * b.target.lanes
    whole = dense.select(columns // wide * wide, 0)

    def evaluate(row: Expr, column: Expr, lanes: int, load: Callable[[_Stream], Expr]) -> Expr:
        values = [uniforms[i].splat(lanes) if i in uniforms else load(streams[i]) for i in range(len(leaves))]
        first = None if incoming is None else (incoming[0] + row * incoming[1] + column).load(lanes)
        return apply_formulas(formulas, first, values)

    def dense_part(row: Expr, column: Expr) -> None:
        if incoming is not None:  # the next block follows these rows, and its product will hide the wait
            for each in (result, *streams.values()):
                (each.start + (row + rows) * each.row_stride + column).prefetch(2)
        value = evaluate(row, column, wide, lambda each: (each.start + row * each.row_stride + column).load(wide))
        (result.start + row * result.row_stride + column).store(value)

    def general_part(row: Expr, column: Expr) -> None:
        def at(each: _Stream) -> Pointer:
            return each.start + (row * each.row_stride + column * each.column_stride)

        left = columns - column
        value = evaluate(row, column, narrow, lambda each: at(each).load_up_to(narrow, left, each.column_stride))
        at(result).store_up_to(value, left, result.column_stride)

    for row in b.range(whole.differs(0).select(rows, 0)):
        for column in b.range(0, whole, wide):
            dense_part(row, column)
    for row in b.range(whole.differs(columns).select(rows, 0)):
        for column in b.range(whole, columns, narrow):
            general_part(row, column)
