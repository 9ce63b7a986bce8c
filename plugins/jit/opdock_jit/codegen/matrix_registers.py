"""Intel's AMX: eight registers of 16 rows by 64 bytes, and an instruction that multiplies two of them into a third."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.machine import may_use_matrix_registers

ROWS, ROW_BYTES, COUNT = 16, 64, 8


def are_usable(target: Target) -> bool:
    return target.has("amx-int8") and target.lanes == 16 and may_use_matrix_registers()


class Register:
    def __init__(self, b: Builder, number: int) -> None:
        self._b, self._number = b, ir.IntType(8)(number)

    def load(self, source: Pointer, stride: Expr | int) -> None:
        """The stride is in bytes."""
        _call(self._b, "tileloadd64", self._number, source.ir, self._b.integer(stride).ir)

    def store(self, target: Pointer, stride: Expr | int) -> None:
        _call(self._b, "tilestored64", self._number, target.ir, self._b.integer(stride).ir)

    def add_product(self, unsigned: "Register", signed: "Register") -> None:
        """To int32 sums, of [row, 64] by [16, column, 4]."""
        _call(self._b, "tdpbusd", self._number, unsigned._number, signed._number)


@contextmanager
def configured(b: Builder) -> Iterator[None]:
    """Gives every register its full size, for this routine and those that it calls."""
    palette, widths, heights = [1, *[0] * 15], [ROW_BYTES, 0] * COUNT + [0] * 16, [ROWS] * COUNT + [0] * 8
    configuration = b.array("uint8", 64)
    configuration.store(b.vector([*palette, *widths, *heights], "uint8"))
    _call(b, "ldtilecfg", configuration.ir)
    yield
    _call(b, "tilerelease")


def _call(b: Builder, name: str, *operands: Any) -> None:
    b.external(f"llvm.x86.{name}", ir.VoidType(), operands)
