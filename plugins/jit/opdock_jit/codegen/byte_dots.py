"""The integer microkernel's one step, and the table that picks its instruction by the processor's features.

In each lane of int32, four unsigned bytes are multiplied by four signed ones, and the products are added to a sum.
A kernel asks its entry what it `is_exact` for and how large a tile to keep, and knows nothing of instructions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr, llvm_type


@dataclass(frozen=True)
class ByteDot(ABC):
    """A sum is `begin`, some calls of `add`, and `end`. In between, its form is the entry's own."""

    name: str
    features: tuple[str, ...]
    lanes: int
    tile_rows: int
    """With `TILE_VECTORS` across, the sums of so many rows fit in registers beside their operands."""

    @abstractmethod
    def is_exact(self, steps: int, unsigned: int, signed: int) -> bool:
        """Whether a sum of so many steps is right for all bytes up to these magnitudes."""

    @abstractmethod
    def begin(self, initial: Expr) -> Expr: ...

    @abstractmethod
    def add(self, partial: Expr, unsigned: Expr, signed: Expr) -> Expr:
        """Both operands are vectors of int32, with four bytes in each lane."""

    @abstractmethod
    def end(self, partial: Expr, initial: Expr) -> Expr:
        """The int32 sum, which includes the `initial` that `begin` was given."""

    @property
    def dtype(self) -> str:
        """The type of the first operand's bytes, when they take their whole range."""
        return "uint8"

    def add_step(self, total: Expr, left: Expr, signed: Expr) -> Expr:
        """One step straight into int32. It is exact for all bytes, except in the instructions of `InPairsOnX86`."""
        return self.end(self.add(self.begin(total), left, signed), total)

    def instruction(self, name: str, dtype: str, *operands: Expr) -> Expr:
        """An intrinsic whose result fills a register with `dtype`."""
        b, lanes = operands[0].b, operands[0].reinterpret(dtype).lanes
        result = b.external(f"llvm.{name}", llvm_type(dtype, lanes), [operand.ir for operand in operands])
        return Expr(b, result, dtype, lanes)


@dataclass(frozen=True)
class FourWay(ByteDot):
    """One instruction adds all four products to an int32."""

    intrinsic: str
    largest_unsigned: int = 255
    """127 for an instruction that reads both operands as signed."""

    def is_exact(self, steps: int, unsigned: int, signed: int) -> bool:
        return unsigned <= self.largest_unsigned and 4 * steps * unsigned * signed < 1 << 31

    @property
    def dtype(self) -> str:
        return "uint8" if self.largest_unsigned == 255 else "int8"

    def begin(self, initial: Expr) -> Expr:
        return initial

    def add(self, partial: Expr, unsigned: Expr, signed: Expr) -> Expr:
        return self.instruction(
            self.intrinsic, "int32", partial, unsigned.reinterpret("uint8"), signed.reinterpret("int8")
        )

    def end(self, partial: Expr, initial: Expr) -> Expr:
        return partial


@dataclass(frozen=True)
class InPairs(ByteDot):
    """Each half of a lane adds up two of the products in int16, and the halves meet at the end. This is plain IR."""

    def is_exact(self, steps: int, unsigned: int, signed: int) -> bool:
        return 2 * steps * unsigned * signed < 1 << 15

    def begin(self, initial: Expr) -> Expr:
        return initial.like(0).reinterpret("int16")

    def add(self, partial: Expr, unsigned: Expr, signed: Expr) -> Expr:
        left, right = unsigned.reinterpret("uint16"), signed.reinterpret("int16")
        low, high = (left & 255).reinterpret("int16"), (left >> 8).reinterpret("int16")
        return partial + low * (right << 8 >> 8) + high * (right >> 8)

    def end(self, partial: Expr, initial: Expr) -> Expr:
        halves = partial.reinterpret("int32")
        return (halves << 16 >> 16) + (halves >> 16) + initial

    def add_step(self, total: Expr, left: Expr, signed: Expr) -> Expr:
        even = left & 0x00FF00FF
        return super().add_step(super().add_step(total, even, signed), left ^ even, signed)


@dataclass(frozen=True)
class InPairsOnX86(InPairs):
    of_bytes: str
    of_halves: str
    shuffle: str

    def add(self, partial: Expr, unsigned: Expr, signed: Expr) -> Expr:
        pairs = self.instruction(self.of_bytes, "int16", unsigned.reinterpret("uint8"), signed.reinterpret("int8"))
        # Without a fence, LLVM regroups a tile's additions into trees, which do not fit in the registers.
        return (partial + pairs).reinterpret("float32").intrinsic("arithmetic.fence").reinterpret("int16")

    def end(self, partial: Expr, initial: Expr) -> Expr:
        return self.instruction(self.of_halves, "int32", partial, partial.like(1)) + initial

    def add_step(self, total: Expr, left: Expr, signed: Expr) -> Expr:
        """It saturates where two neighbouring signed bytes add up to more than 128 in magnitude."""
        return self.end(
            self.instruction(self.of_bytes, "int16", left.reinterpret("uint8"), signed.reinterpret("int8")), total
        )

    def add_picked(self, total: Expr, window: Expr, picks: Expr, factors: Expr) -> Expr:
        """Each half of a lane picks one of `WINDOW` bytes by its own lower byte, and multiplies that by an int16."""
        repeated = window.shuffle([*range(WINDOW)] * (self.lanes // 4))
        picked = self.instruction(self.shuffle, "uint8", repeated, picks.reinterpret("uint8"))
        return (
            self.instruction(self.of_halves, "int32", picked.reinterpret("int16"), factors.reinterpret("int16")) + total
        )


TILE_VECTORS = 2
WINDOW = 16

BYTE_DOTS = (
    FourWay("AVX-512 VNNI", ("avx512vnni", "avx512bw"), 16, 8, "x86.avx512.vpdpbusd.512"),
    InPairsOnX86(
        "AVX-512",
        ("avx512bw",),
        16,
        8,
        "x86.avx512.pmaddubs.w.512",
        "x86.avx512.pmaddw.d.512",
        "x86.avx512.pshuf.b.512",
    ),
    FourWay("AVX-VNNI", ("avxvnni",), 8, 6, "x86.avx512.vpdpbusd.256"),
    InPairsOnX86("AVX2", ("avx2",), 8, 4, "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd", "x86.avx2.pshuf.b"),
    InPairsOnX86("SSSE3", ("ssse3",), 4, 4, "x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd", "x86.ssse3.pshuf.b.128"),
    FourWay("Arm I8MM", ("i8mm",), 4, 8, "aarch64.neon.usdot.v4i32.v16i8"),
    FourWay("Arm DotProd", ("dotprod",), 4, 8, "aarch64.neon.sdot.v4i32.v16i8", largest_unsigned=127),
    *(InPairs("plain", (), lanes, 2) for lanes in (16, 8, 4)),
)
"""The best first."""


def byte_dot_for(target: Target) -> ByteDot:
    return next(dot for dot in BYTE_DOTS if dot.lanes == target.lanes and all(map(target.has, dot.features)))
