"""The usual epilogue: a bias, a residual and bounds, each if present.

A kernel applies it in registers and stores straight to its output, where waiting for memory overlaps its arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from opdock.toolkit.recording import Expression, Output, Tensor, apply_formulas, coincide
from opdock_jit.codegen.arguments import Field, pointer, view
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Variable
from opdock_jit.codegen.values import Expr


class Plain(NamedTuple):
    """Tensors of float32, or None. The first three are [image, row, pixel, column]."""

    y: Any = None
    bias: Any = None
    """The same for every pixel."""
    addend: Any = None
    bounds: Any = None
    """The least and the greatest result."""


_FIELDS = view("float32", 4), pointer("float32"), view("float32", 4), pointer("float32")
_ABSENT = [0] * 10, [0] * 2, [0] * 10, [0] * 2


def _write(plain: Plain | None) -> list[Any]:
    parts = zip(plain or Plain(), _FIELDS, _ABSENT)
    return [word for tensor, field, absent in parts for word in (absent if tensor is None else field.write(tensor))]


PlainWords: TypeAlias = Annotated[Any, Field(_write, lambda words: Plain(*(field.read(words) for field in _FIELDS)))]
"""A `Plain` or None, which a routine gets as a `Plain` of pointers."""


def as_plain(output: Output) -> Plain | None:
    """None unless that says all of its formulas, and its rows are dense."""
    operands = output.epilogue.operands
    if any(each.dtype != "float32" for each in (output.views[0], *operands)):
        return None
    try:
        term = apply_formulas(output.formulas, incoming := _Term(), [_Term(leaf=each) for each in operands])
    except TypeError:
        return None
    term, high = _without_bound(term, np.greater, math.inf)
    term, low = _without_bound(term, np.less, -math.inf)
    added: list[Tensor] = []
    while term.function is np.add:
        leaf, term = sorted(term.operands, key=lambda each: each.leaf is None)
        if leaf.leaf is None or leaf.leaf.rank != 4:
            return None
        added.insert(0, leaf.leaf)
    if term is not incoming or not all(coincide(each.strides[3], 1) for each in (output.views[0], *added)):
        return None
    bias = added.pop(0) if added and _is_for_columns(added[0]) else None
    bounds = None if (low, high) == (-math.inf, math.inf) else Tensor.constant(np.array([low, high], np.float32))
    return Plain(output.views[0], bias, added[0] if added else None, bounds) if len(added) < 2 else None


def apply_plain(
    b: Builder, plain: Plain, sums: Sequence[Sequence[Variable]], column: Expr | int, addends: Sequence[Expr]
) -> None:
    """To rows of vectors from `column` on, given each row's offset in the addend. A null pointer stands for None."""
    lanes = b.target.lanes
    with b.when(plain.bias.address.differs(0)):
        for vector, totals in enumerate(zip(*sums)):
            term = (plain.bias + column + vector * lanes).load(lanes)
            for total in totals:
                total.value += term
    with b.when(plain.addend.address.differs(0)):
        for row, offset in zip(sums, addends):
            for vector, total in enumerate(row):
                total.value += (plain.addend + offset + column + vector * lanes).load(lanes)
    with b.when(plain.bounds.address.differs(0)):
        low, high = plain.bounds[0].splat(lanes), plain.bounds[1].splat(lanes)
        for total in (total for row in sums for total in row):
            total.value = total.value.at_least(low).at_most(high)


class _Term(Expression):
    def __init__(self, function: Any = None, *operands: _Term, leaf: Tensor | None = None, number: Any = None) -> None:
        self.function, self.operands, self.leaf, self.number, self.dtype = function, operands, leaf, number, "float32"
        if leaf is not None and not leaf.shape and leaf.buffer.array is not None and leaf.buffer.array.size == 1:
            self.number = leaf.buffer.array.item()

    def constant(self, number: float, dtype: str) -> _Term:
        return _Term(number=number)

    def astype(self, dtype: str) -> _Term:
        raise TypeError("a conversion is not plain")


_Term.implementations.update({each: partial(_Term, each) for each in (np.add, np.less, np.greater, np.where)})


def _without_bound(term: _Term, beyond: Any, otherwise: float) -> tuple[_Term, float]:
    if term.function is np.where:
        test, bound, x = term.operands
        if test.function is beyond and test.operands[0] is x and test.operands[1].number == bound.number is not None:
            return x, bound.number
    return term, otherwise


def _is_for_columns(x: Tensor) -> bool:
    return all(coincide(size, 1) or coincide(stride, 0) for size, stride in zip(x.shape[:3], x.strides))
