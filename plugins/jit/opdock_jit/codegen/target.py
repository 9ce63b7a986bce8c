"""The machine that code is generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from opdock.toolkit import uninterrupted


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    """The float32 values in a vector register."""
    registers: int

    tile_rows = 6
    """More rows would need more pointers than x86 has registers for."""

    @property
    def tile_vectors(self) -> int:
        """The vectors across a register tile, leaving room for a row of weights and a broadcast."""
        return 4 if self.registers >= 32 else 2

    @property
    def panel(self) -> int:
        """The columns of a register tile, and so of a panel of packed weights."""
        return self.tile_vectors * self.lanes

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or self.has("f16c")

    @property
    def widens_for_free(self) -> bool:
        """Zen has ports beside those that multiply."""
        return self.cpu.startswith("znver")

    @property
    def fuses_multiply_add(self) -> bool:
        return not self.is_x86 or self.has("fma")

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"


@cache
@uninterrupted()
def host_target(lanes: int | None = None) -> Target:
    """This machine. Given `lanes`, code is shaped as for vectors of that width, and LLVM makes it run here."""
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # not every system can tell
        features = llvm.FeatureMap()
    native = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    lanes = lanes or native
    many_registers = lanes == 16 or not triple.startswith("x86")
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), lanes, 32 if many_registers else 16)
