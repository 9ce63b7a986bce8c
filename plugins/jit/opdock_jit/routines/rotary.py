"""Rotary position embedding: pairs of a head's values turn by angles that depend on the token's position."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

from opdock.toolkit.recording import Tensor
from opdock_jit.codegen.arguments import Floats4D, view
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace

Integers2D: TypeAlias = Annotated[Any, view("int64", 2)]


class Angles(NamedTuple):
    cos: Pointer
    sin: Pointer
    pairs: Expr
    interleaved: bool


def copy_row(b: Builder, x: Pointer, y: Pointer, begin: Expr | int, end: Expr) -> None:
    lanes = b.target.lanes
    for at in b.range(begin, end, lanes):
        (y + at).store_up_to((x + at).load_up_to(lanes, end - at).astype(y.dtype), end - at)


def rotate_row(b: Builder, x: Pointer, y: Pointer, depth: Expr, angles: Angles) -> None:
    """Values beyond the pairs are copied."""
    lanes, half = b.target.lanes, angles.pairs
    for at in b.range(0, half, lanes):
        left = half - at
        cos, sin = ((table + at).load_up_to(lanes, left) for table in angles[:2])
        if angles.interleaved:
            pairs = (x + 2 * at).load_up_to(2 * lanes, 2 * left)
            first, second = (pairs.shuffle(range(which, 2 * lanes, 2)) for which in (0, 1))
        else:
            first, second = ((x + at + which).load_up_to(lanes, left) for which in (0, half))
        first, second = (first * cos - second * sin).astype(y.dtype), (first * sin + second * cos).astype(y.dtype)
        if angles.interleaved:
            order = [lane + which for lane in range(lanes) for which in (0, lanes)]
            (y + 2 * at).store_up_to(first.shuffle(order, second), 2 * left)
        else:
            (y + at).store_up_to(first, left)
            (y + at + half).store_up_to(second, left)
    copy_row(b, x, y, 2 * half, depth)


class _Arguments(NamedTuple):
    x: Floats4D
    y: Floats4D
    cos: Floats4D
    sin: Floats4D
    positions: Integers2D


@dataclass(frozen=True)
class Rotate(Launchable[_Arguments]):
    interleaved: bool
    name, arguments = "rotary", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        batch, token = unravel(item, [a.x.shape[2]])
        position = a.positions[dot((batch, token), a.positions.strides)]
        with b.when((position < 0) | (position >= a.cos.shape[2])):
            b.leave(1)
        cos, sin = (table + dot((batch, token, position), table.strides) for table in (a.cos, a.sin))
        for head in b.range(a.x.shape[1]):
            x, y = (each + dot((batch, head, token), each.strides) for each in (a.x, a.y))
            rotate_row(b, x, y, a.x.shape[3], Angles(cos, sin, a.cos.shape[3], self.interleaved))


def rotate(trace: Trace, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """`x` is [batch, head, token, depth], and the tables broadcast to [batch, token, position, angle]."""
    x, tokens = trace.with_dense_rows(x), (x.shape[0], x.shape[2])
    y = trace.empty(x.shape, order=(0, 2, 1, 3) if x.order.index(2) < x.order.index(1) else None)
    cos, sin = (trace.with_dense_rows(table).broadcast_to((*tokens, *table.shape[-2:])) for table in (cos, sin))
    arguments = _Arguments(x, y, cos, sin, positions.broadcast_to(tokens))
    complaint = "a position is out of range for a cache of {}", cos.shape[2]
    trace.launch(Rotate(interleaved), arguments, tokens[0] * tokens[1], x.size // 2, complaint=complaint)
    return y
