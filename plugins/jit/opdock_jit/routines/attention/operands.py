"""What the attention routines are given, and which keys each query sees."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from opdock_jit.codegen import functions
from opdock_jit.codegen.arguments import Field, Floats4D, Int, Real, read, view, write
from opdock_jit.codegen.builder import Builder, dot
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.values import Expr

FAR = 1 << 50
"""More keys than any cache has."""
LOWEST = float(np.finfo(np.float32).min)
"""The peak of no scores. It is finite, so that a score of -inf less the peak is not NaN."""

_Floats1D: TypeAlias = Annotated[Any, view("float32", 1)]
_Integers1D: TypeAlias = Annotated[Any, view("int64", 1)]


class Operands(NamedTuple):
    """As in `AttentionInputs`. All rows are dense, and `k` and `v` are of the routine's `dtype`."""

    q: Floats4D
    k: Floats4D
    v: Floats4D
    bias: Floats4D
    y: Floats4D
    sinks: _Floats1D
    lengths: _Integers1D
    shifts: _Integers1D
    has_lengths: Int
    has_bias: Int
    hides: Int
    """Whether a key is hidden where the bias is -inf."""
    group: Int
    """The query heads that share a head of keys."""
    hidden: Int
    visible: Int
    scale: Real
    softcap: Real

    @property
    def depth(self) -> Any:
        return self.k.shape[3]

    @property
    def value_depth(self) -> Any:
        return self.v.shape[3]

    def heads(self, dtype: str, batch: Expr, head: Expr) -> list[Pointer]:
        """One head of the keys, and one of the values."""
        return [x.viewed_as(dtype) + dot((batch, head), x.strides) for x in (self.k, self.v)]

    def length(self, b: Builder, batch: Expr) -> Expr:
        """The keys that a sequence has in use. If that cannot be, the routine reports a fault."""
        length = self.has_lengths.differs(0).select(self.lengths[batch * self.lengths.strides[0]], self.k.shape[2])
        with b.when((length < 0) | (length > self.k.shape[2])):
            b.leave(1)
        return length.at_most(self.bias.shape[3])

    def seen(self, b: Builder, where: Sequence[Expr], length: Expr) -> tuple[Expr, Expr]:
        """The first key that a batch's head's query sees, and the one after its last. With none, the first is later."""
        shift = self.shifts[where[0] * self.shifts.strides[0]] + where[2]
        first, end = b.variable((self.hidden + shift).at_least(0)), b.variable((self.visible + shift).at_most(length))
        with b.when(self.hides.differs(0)):
            bias = self.bias + dot(where, self.bias.strides)
            for step in b.target.lanes, 1:
                _skip_masked(b, bias, first, end, step)
        is_empty = first.value >= end.value
        return is_empty.select(length, first.value), is_empty.select(0, end.value)

    def capped(self, scores: Expr) -> Expr:
        return functions.tanh(scores / self.softcap) * self.softcap

    def sink(self, head: Expr) -> Expr:
        return self.sinks[head * self.sinks.strides[0]]


def _skip_masked(b: Builder, bias: Pointer, first: Variable, end: Variable, step: int) -> None:
    """Move both ends inwards, by whole steps, over keys whose bias is -inf."""
    for edge, offset, move in (end, -step, -step), (first, 0, step):

        def is_masked(edge: Variable = edge, offset: int = offset) -> Expr:
            masked = b.zeros(1, "bool")
            with b.when(end.value - first.value >= step):
                masked.value = ~(bias + edge.value + offset).load(step).differs(-math.inf).any()
            return masked.value

        with b.repeat_while(is_masked):
            edge.value += move


Shared: TypeAlias = Annotated[Any, Field(lambda operands: list(write(operands)), partial(read, Operands))]
"""`Operands` as one field of a routine's arguments."""
