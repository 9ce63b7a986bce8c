"""Launches that steer a replay."""

from dataclasses import dataclass
from typing import NamedTuple

from opdock.toolkit.recording import Tensor
from opdock_jit.codegen.arguments import Bytes
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.runtime.trace import Trace


class _Arguments(NamedTuple):
    condition: Bytes


@dataclass(frozen=True)
class Branch(Launchable[_Arguments]):
    name, arguments = "branch", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        b.leave(a.condition[0].equals(0).astype("int64"))


def skip_unless(trace: Trace, condition: Tensor, count: int) -> None:
    if count:
        trace.launch(Branch(), _Arguments(condition), 1, 1)
        trace.calls[-1] = trace.calls[-1]._replace(skip=count)


def fail(trace: Trace, reason: str) -> None:
    trace.launch(Branch(), _Arguments(Tensor.scalar(False, "bool")), 1, 1, complaint=("{}", reason))
