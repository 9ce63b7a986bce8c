"""Failing a run because of its data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div
from opdock_jit.codegen.arguments import Bytes, Int
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace

_BLOCK_ELEMENTS = 1 << 16


class _Arguments(NamedTuple):
    faults: Bytes
    count: Int


@dataclass(frozen=True)
class Check(Launchable[_Arguments]):
    name, arguments = "check", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        lanes, end = 4 * b.target.lanes, ((item + 1) * _BLOCK_ELEMENTS).at_most(a.count)
        for position in b.range(item * _BLOCK_ELEMENTS, end, lanes):
            with b.when((a.faults + position).load_up_to(lanes, end - position).differs(0).any()):
                b.leave(1)


def refuse(trace: Trace, reason: str, is_faulty: Callable[..., Expr], *operands: Tensor) -> None:
    """The run fails if the formula holds for any element."""
    faults = trace.mapped(is_faulty, *operands, dtype="bool")
    items = ceil_div(faults.size, _BLOCK_ELEMENTS)
    trace.launch(Check(), _Arguments(faults, faults.size), items, faults.size // 16, complaint=(reason,))
