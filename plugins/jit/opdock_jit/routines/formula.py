"""The code that takes a kernel's results through its epilogue."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

from opdock.toolkit.recording import Formula, Output, apply_formulas
from opdock_jit.codegen import functions  # noqa: F401 - it implements what formulas call
from opdock_jit.codegen.arguments import Bytes, Field, Int, Parameters, Words, integers, pointer, read
from opdock_jit.codegen.builder import Builder, dot
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.values import Expr

Formulas = tuple[Formula, ...]


def epilogue_cycles(output: Output, more_quarters: int = 0) -> int:
    """A rough cost for all elements, with some more quarters of a cycle for each."""
    quarters = len(output.views) + sum(len(formula.operations) for formula in output.formulas) + more_quarters
    return math.prod(output.shape) * quarters // 4


def _write_output(output: Output) -> list[Any]:
    return [*(word for each in output.views for word in (each, *each.strides)), *output.uniforms]


OutputWords: TypeAlias = Annotated[Any, Field(_write_output, lambda words: words)]
"""An `Output`, for `apply_to_block` to read. Its length varies, so it is the last field."""


class _Block(NamedTuple):
    words: Int
    bases: Int
    source: Bytes
    source_stride: Int
    image: Int
    height: Int
    row: Int
    column: Int
    rows: Int
    columns: Int


@dataclass(frozen=True)
class Finish(Routine):
    """Takes rows of results from a kernel's scratch memory through the epilogue to a 4-D output.

    It is a routine of its own so that a heavy kernel is compiled once, whatever follows it.
    """

    formulas: Formulas
    incoming: str = "float32"
    parameter_count = len(_Block._fields)

    def build(self, b: Builder) -> None:
        p: _Block = read(_Block, Parameters(b.parameters))
        corner, incoming = (p.image, p.height, p.row, p.column), (p.source.viewed_as(self.incoming), p.source_stride)
        apply_to_block(b, self.formulas, Words(p.words, p.bases), corner, p.rows, p.columns, incoming)


class Finisher:
    def __init__(self, words: Words) -> None:
        self._routine, self._output = words.integer(), words

    def __call__(
        self, source: Pointer, stride: Expr | int, corner: Sequence[Expr], rows: Expr | int, columns: Expr
    ) -> None:
        """Store a block of the output's last two axes, which starts at the coordinates `corner`."""
        block = _Block._make((self._output.next, self._output.bases, source, stride, *corner, rows, columns))
        source.b.call(self._routine, *block)


def _write_finished(given: tuple[Output, str] | None) -> list[Any]:
    if given is None:
        return [0]
    output, incoming = given
    return [Finish(output.formulas, incoming), *_write_output(output)]


Finished: TypeAlias = Annotated[Any, Field(_write_finished, Finisher)]
"""An `Output` and the type of the values for it, which a routine gets as a `Finisher`. It is the last field.

It may be None where the routine will not call it.
"""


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
        start, strides = pointer(dtype).read(words), integers(len(corner)).read(words)
        return _Stream(start + dot(corner, strides), *strides[-2:])

    leaves = [leaf for formula in formulas for leaf in formula.leaves]
    result = stream(formulas[-1].dtype if formulas or incoming is None else incoming[0].dtype)
    streams = {index: stream(leaf.dtype) for index, leaf in enumerate(leaves) if not leaf.uniform}
    uniforms = {at: pointer(leaf.dtype).read(words).load() for at, leaf in enumerate(leaves) if leaf.uniform}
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
