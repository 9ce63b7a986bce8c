"""Typed scalars and vectors over llvmlite's IR, with Python's operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir

from opdock.toolkit.recording import Expression, multiply_add

if TYPE_CHECKING:
    from opdock_jit.codegen.builder import Builder

Operand: TypeAlias = "Expr | int | float"

I32, I64 = ir.IntType(32), ir.IntType(64)
_FLOATS = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}


@cache
def bits(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize


@cache
def llvm_type(dtype: str, lanes: int = 1) -> Any:
    element = _FLOATS.get(dtype) or ir.IntType(bits(dtype))
    return element if lanes == 1 else ir.VectorType(element, lanes)


def mangled(dtype: str, lanes: int) -> str:
    """A type as it stands in the name of an overloaded intrinsic."""
    return f"{f'v{lanes}' * (lanes > 1)}{'f' if dtype in _FLOATS else 'i'}{bits(dtype)}"


class Expr(Expression):
    """A value in generated code. Python numbers and scalars widen to match the other operand."""

    __slots__ = ("b", "dtype", "ir", "lanes")

    def __init__(self, builder: Builder, value: Any, dtype: str, lanes: int = 1) -> None:
        self.b, self.ir, self.dtype, self.lanes = builder, value, dtype, lanes

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; use Builder.when or Expr.select")

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    def like(self, other: Operand) -> Expr:
        """The other value, with this one's lanes, and its type too if it is a Python number."""
        return other.splat(self.lanes) if isinstance(other, Expr) else self.b.constant(other, self.dtype, self.lanes)

    def constant(self, number: float, dtype: str) -> Expr:
        return self.b.constant(number, dtype, self.lanes)

    @staticmethod
    def of_lanes(scalars: Sequence[Expr]) -> Expr:
        vector = scalars[0].splat(len(scalars))
        for lane, scalar in enumerate(scalars[1:], 1):
            vector = Expr(
                vector.b, vector.b.ir.insert_element(vector.ir, scalar.ir, I32(lane)), vector.dtype, vector.lanes
            )
        return vector

    def splat(self, lanes: int) -> Expr:
        if self.lanes >= lanes:
            return self
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = self.b.ir.insert_element(empty, self.ir, I32(0))
        spread = self.b.ir.shuffle_vector(first, empty, ir.Constant(llvm_type("int32", lanes), None))
        return Expr(self.b, spread, self.dtype, lanes)

    def shuffle(self, positions: Sequence[int], other: Expr | None = None) -> Expr:
        """The lanes at `positions` of this vector followed by `other`."""
        mask = ir.Constant(ir.VectorType(I32, len(positions)), list(positions))
        picked = self.b.ir.shuffle_vector(self.ir, (self if other is None else other).ir, mask)
        return Expr(self.b, picked, self.dtype, len(positions))

    def lane(self, index: int) -> Expr:
        return Expr(self.b, self.b.ir.extract_element(self.ir, I32(index)), self.dtype)

    def reinterpret(self, dtype: str) -> Expr:
        lanes = self.lanes * bits(self.dtype) // bits(dtype)
        return Expr(self.b, self.b.ir.bitcast(self.ir, llvm_type(dtype, lanes)), dtype, lanes)

    def astype(self, dtype: str) -> Expr:
        """Convert as C does. A float must be within the range of the integer that it becomes."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.differs(0)
        grows = bits(dtype) > bits(self.dtype)
        if self.is_float:
            name = ("fpext" if grows else "fptrunc") if dtype in _FLOATS else "fptoui" if dtype[0] == "u" else "fptosi"
        elif dtype in _FLOATS:
            name = "sitofp" if self.is_signed else "uitofp"
        else:
            name = ("sext" if self.is_signed else "zext") if grows else "trunc"
        return Expr(self.b, getattr(self.b.ir, name)(self.ir, llvm_type(dtype, self.lanes)), dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand) -> Expr:
        """An LLVM intrinsic whose arguments and result all have this type."""
        first = self.splat(max([self.lanes, *(other.lanes for other in others if isinstance(other, Expr))]))
        arguments = [first.ir, *(first.like(other).ir for other in others)]
        result = self.b.external(f"llvm.{name}.{mangled(self.dtype, first.lanes)}", first.ir.type, arguments)
        return Expr(self.b, result, self.dtype, first.lanes)

    def multiply_add(self, factor: Operand, addend: Operand) -> Expr:
        return self.intrinsic("fmuladd", factor, addend)

    def select(self, if_true: Operand, if_false: Operand) -> Expr:
        model = if_true if isinstance(if_true, Expr) else if_false
        if not isinstance(model, Expr):
            model = self.b.constant(model, "float32" if isinstance(model, float) else "int64")
        lanes = max(value.lanes for value in (self, if_true, if_false) if isinstance(value, Expr))
        model = model.splat(lanes)
        chosen = self.b.ir.select(self.ir, model.like(if_true).ir, model.like(if_false).ir)
        return Expr(self.b, chosen, model.dtype, lanes)

    def at_least(self, bound: Operand) -> Expr:
        """One instruction. A NaN stays, and a bound of NaN is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Operand) -> Expr:
        return (self > bound).select(bound, self)

    def maximum(self, other: Expr) -> Expr:
        """The greater, or NaN if either is."""
        return other.differs(other).select(other, self.at_least(other)) if self.is_float else self.at_least(other)

    def minimum(self, other: Expr) -> Expr:
        return other.differs(other).select(other, self.at_most(other)) if self.is_float else self.at_most(other)

    def quotient(self, divisor: Expr) -> Expr:
        """Of integers, rounded towards zero. It wraps, and division by 0 gives 0, where the instruction would trap."""
        x, y = _matched(self, divisor)
        is_odd = y.equals(0) | y.equals(-1) if x.is_signed else y.equals(0)
        return is_odd.select(x * y, _binary("", "sdiv", "udiv", x, is_odd.select(1, y)))

    def squared(self) -> Expr:
        return self * self

    def any(self) -> Expr:
        name = f"llvm.vector.reduce.or.{mangled('bool', self.lanes)}"
        return self if self.lanes == 1 else Expr(self.b, self.b.external(name, llvm_type("bool"), [self.ir]), "bool")

    def equals(self, other: Operand) -> Expr:
        return _compare("==", self, self.like(other))

    def differs(self, other: Operand) -> Expr:
        return _compare("!=", self, self.like(other))


def _matched(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    if left.dtype != right.dtype:
        raise TypeError(f"cannot combine {left.dtype} with {right.dtype}")
    return left.splat(right.lanes), right.splat(left.lanes)


def _binary(for_floats: str, signed: str, unsigned: str, x: Expr, y: Expr) -> Expr:
    (x, y), name = _matched(x, y), for_floats if x.is_float else signed if x.is_signed else unsigned
    return Expr(x.b, getattr(x.b.ir, name)(x.ir, y.ir), x.dtype, x.lanes)


def _compare(operator: str, x: Expr, y: Expr) -> Expr:
    (x, y), floats = _matched(x, y), "fcmp_unordered" if operator == "!=" else "fcmp_ordered"
    name = floats if x.is_float else "icmp_signed" if x.is_signed else "icmp_unsigned"
    return Expr(x.b, getattr(x.b.ir, name)(operator, x.ir, y.ir), "bool", x.lanes)


_OPERATORS: dict[Any, Any] = {
    np.add: partial(_binary, "fadd", "add", "add"),
    np.subtract: partial(_binary, "fsub", "sub", "sub"),
    np.multiply: partial(_binary, "fmul", "mul", "mul"),
    np.divide: partial(_binary, "fdiv", "", ""),
    np.floor_divide: partial(_binary, "", "udiv", "udiv"),  # for sizes and positions, which are not negative
    np.remainder: partial(_binary, "", "urem", "urem"),
    np.bitwise_and: partial(_binary, "", "and_", "and_"),
    np.bitwise_or: partial(_binary, "", "or_", "or_"),
    np.bitwise_xor: partial(_binary, "", "xor", "xor"),
    np.left_shift: partial(_binary, "", "shl", "shl"),
    np.right_shift: partial(_binary, "", "ashr", "lshr"),
    np.less: partial(_compare, "<"),
    np.less_equal: partial(_compare, "<="),
    np.greater: partial(_compare, ">"),
    np.greater_equal: partial(_compare, ">="),
    np.equal: Expr.equals,
    np.not_equal: Expr.differs,
    np.negative: lambda x: Expr(x.b, x.b.ir.fneg(x.ir), x.dtype, x.lanes) if x.is_float else 0 - x,
    np.invert: lambda x: x ^ (1 if x.dtype == "bool" else -1),
    np.absolute: lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).select(-x, x),
    np.where: Expr.select,
    np.maximum: Expr.maximum,
    np.minimum: Expr.minimum,
    np.copysign: lambda x, sign: x.intrinsic("copysign", sign),
    multiply_add: Expr.multiply_add,
    **{each: methodcaller("intrinsic", each.__name__) for each in (np.sqrt, np.floor, np.ceil, np.rint)},
}
Expr.implementations.update(_OPERATORS)
