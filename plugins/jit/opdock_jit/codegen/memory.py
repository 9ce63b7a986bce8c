"""Pointers and variables in generated code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from llvmlite import ir

from opdock_jit.codegen.values import I32, I64, Expr, Operand, bits, llvm_type, mangled

if TYPE_CHECKING:
    from opdock_jit.codegen.builder import Builder

POINTER = ir.PointerType()


class Variable:
    """A value that loops and branches can change. LLVM keeps it in registers."""

    def __init__(self, initial: Expr) -> None:
        self._model = initial
        self._slot = initial.b.allocate(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Expr:
        model = self._model
        return Expr(model.b, model.b.ir.load(self._slot, typ=model.ir.type), model.dtype, model.lanes)

    @value.setter
    def value(self, new: Operand) -> None:
        self._model.b.ir.store(self._model.like(new).ir, self._slot)


class Pointer:
    """An address of elements of one type, with no promise of alignment. A bool takes a byte."""

    def __init__(self, builder: Builder, value: Any, dtype: str) -> None:
        self.b, self.ir, self.dtype = builder, value, dtype
        self._stored = "uint8" if dtype == "bool" else dtype

    @classmethod
    def at(cls, address: Expr, dtype: str) -> Pointer:
        return cls(address.b, address.b.ir.inttoptr(address.ir, POINTER), dtype)

    @property
    def address(self) -> Expr:
        return Expr(self.b, self.b.ir.ptrtoint(self.ir, I64), "int64")

    def viewed_as(self, dtype: str) -> Pointer:
        return Pointer(self.b, self.ir, dtype)

    def __add__(self, offset: Expr | int) -> Pointer:
        index = self.b.integer(offset).ir
        return Pointer(self.b, self.b.ir.gep(self.ir, [index], source_etype=llvm_type(self._stored)), self.dtype)

    def __getitem__(self, index: Expr | int) -> Expr:
        return (self + index).load()

    def __setitem__(self, index: Expr | int, value: Operand) -> None:
        (self + index).store(value if isinstance(value, Expr) else self.b.constant(value, self.dtype))

    def only_if(self, condition: Expr, otherwise: Pointer) -> Pointer:
        return Pointer(self.b, self.b.ir.select(condition.ir, self.ir, otherwise.ir), self.dtype)

    def load(self, lanes: int = 1) -> Expr:
        loaded = self.b.ir.load(self.ir, typ=llvm_type(self._stored, lanes), align=1)
        return Expr(self.b, loaded, self._stored, lanes).astype(self.dtype)

    def store(self, value: Expr) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} as {self.dtype}")
        self.b.ir.store(value.astype(self._stored).ir, self.ir, align=1)

    def load_up_to(self, lanes: int, count: Expr, stride: Expr | None = None, fill: float = 0) -> Expr:
        """A vector that touches only `count` elements, `stride` apart. Further lanes hold `fill` or repeat."""
        b = self.b
        filled = b.constant(fill, self.dtype, lanes)
        result = Variable(filled)
        dense = b.constant(1, "bool") if stride is None else stride.equals(1)
        with b.cases() as case:
            with case(dense & (count >= lanes)):
                result.value = self.load(lanes)
            if self._maskable:
                with case(dense):
                    arguments = [self.ir, I32(1), self._mask(lanes, count), filled.ir]
                    name = f"llvm.masked.load.{mangled(self.dtype, lanes)}.p0"
                    result.value = Expr(b, b.external(name, filled.ir.type, arguments), self.dtype, lanes)
            if stride is not None:
                with case(stride.equals(0)):
                    result.value = self.load()
            if stride is not None or not self._maskable:
                with case():
                    staging = b.array(self.dtype, lanes)
                    staging.store(filled)
                    for lane in b.range(count.at_most(lanes)):
                        staging[lane] = self[lane if stride is None else lane * stride]
                    result.value = staging.load(lanes)
        return result.value

    def store_up_to(self, value: Expr, count: Expr, stride: Expr | None = None) -> None:
        """Store no more than the first `count` lanes, `stride` apart."""
        b, lanes = self.b, value.lanes
        dense = b.constant(1, "bool") if stride is None else stride.equals(1)
        with b.cases() as case:
            with case(dense & (count >= lanes)):
                self.store(value)
            if self._maskable:
                with case(dense):
                    arguments = [value.ir, self.ir, I32(1), self._mask(lanes, count)]
                    b.external(f"llvm.masked.store.{mangled(self.dtype, lanes)}.p0", ir.VoidType(), arguments)
            if stride is not None or not self._maskable:
                with case():
                    staging = b.array(self.dtype, lanes)
                    staging.store(value)
                    for lane in b.range(count.at_most(lanes)):
                        self[lane if stride is None else lane * stride] = staging[lane]

    @property
    def _maskable(self) -> bool:
        return self.dtype != "bool" and bits(self.dtype) >= (8 if self.b.target.has("avx512bw") else 32)

    def _mask(self, lanes: int, count: Expr) -> Any:
        return (self.b.lane_numbers(lanes) < count.astype("int32")).ir

    def copy_from(self, source: Pointer, count: Expr) -> None:
        size = count * (bits(self._stored) // 8)
        self.b.external("llvm.memcpy.p0.p0.i64", ir.VoidType(), [self.ir, source.ir, size.ir, ir.IntType(1)(0)])

    def clear(self, count: Expr, byte: Expr | None = None) -> None:
        size, value = count * (bits(self._stored) // 8), ir.IntType(8)(0) if byte is None else byte.ir
        self.b.external("llvm.memset.p0.i64", ir.VoidType(), [self.ir, value, size.ir, ir.IntType(1)(0)])

    def prefetch(self, locality: int = 3) -> None:
        """Start loading the cache line. Any address is allowed."""
        self.b.external("llvm.prefetch.p0", ir.VoidType(), [self.ir, I32(0), I32(locality), I32(1)])

    def atomic_load(self) -> Expr:
        return Expr(self.b, self.b.ir.load_atomic(self.ir, "seq_cst", 8, typ=I64), "int64")

    def atomic(self, operation: str, value: Expr | int) -> Expr:
        """Apply "add" or "xchg" to an int64, and give what it held before."""
        return Expr(self.b, self.b.ir.atomic_rmw(operation, self.ir, self.b.integer(value).ir, "seq_cst"), "int64")

    def volatile_load(self) -> Expr:
        loaded = self.b.ir.load_atomic(self.ir, "monotonic", bits(self.dtype) // 8, typ=llvm_type(self.dtype))
        return Expr(self.b, loaded, self.dtype)
