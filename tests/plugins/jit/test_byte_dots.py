"""Every entry of the integer microkernel's table, whether or not this machine has its instruction."""

import re
from dataclasses import astuple, dataclass

import llvmlite.binding as llvm
import numpy as np
import pytest

from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.byte_dots import BYTE_DOTS, FourWay, InPairsOnX86, byte_dot_for
from opdock_jit.codegen.target import Target
from opdock_jit.routines.eight_bits import weights
from opdock_jit.routines.eight_bits.matrix_microkernel import MultiplyByteMatrices
from opdock_jit.routines.eight_bits.microkernel import MultiplyBytes
from opdock_jit.routines.few_bits import product
from opdock_jit.routines.few_bits.arithmetic import InBytes
from opdock_jit.routines.few_bits.layout import Layout
from opdock_jit.routines.few_bits.matrix import MultiplyMatrix
from opdock_jit.routines.few_bits.vector import MultiplyVectors
from support import model
from support.few_bits import Layer
from support.guard_zones import run_each_guarded, run_guarded
from support.quantized import whole_range

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MACHINES = [
    (X86, "znver5", "+ssse3,+avx2,+avxvnni,+avx512bw,+avx512vnni", 16, r"vpdpbusd.*zmm"),
    (X86, "skylake-avx512", "+ssse3,+avx2,-avxvnni,+avx512bw,-avx512vnni", 16, r"vpmaddubsw.*zmm"),
    (X86, "alderlake", "+ssse3,+avx2,+avxvnni", 8, r"{vex}\s+vpdpbusd.*ymm"),
    (X86, "znver3", "+ssse3,+avx2", 8, r"vpmaddubsw.*ymm"),
    (X86, "nehalem", "+ssse3", 4, r"\spmaddubsw.*xmm"),
    (X86, "x86-64", "", 4, r"\spmullw"),
    (ARM, "neoverse-v1", "+dotprod,+i8mm", 4, r"\susdot"),
    (ARM, "neoverse-n1", "+dotprod", 4, r"\ssdot"),
    (ARM, "cortex-a72", "", 4, r"\s(mla|mul)\s.*8h"),
]


def assembly_of(routine, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=1)
    b = Builder("routine", routine.parameter_count, target)
    routine.build(b)
    b.ir.ret(b.integer(0).ir)
    module = llvm.parse_assembly(str(b.module))
    module.verify()
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "lanes", "instruction"), MACHINES, ids=lambda each: str(each)[:14]
)
def test_each_processor_gets_its_instruction(triple, cpu, features, lanes, instruction):
    target = Target(triple, cpu, features, lanes, 32)
    dot = byte_dot_for(target)
    arithmetic = InBytes(Layout(4, 32, lanes, "uint16", None), dot)
    for routine in MultiplyVectors(arithmetic), MultiplyMatrix(arithmetic, dot.tile_rows), MultiplyBytes(dot, True):
        assert re.search(instruction, assembly_of(routine, target))


def test_a_processor_with_matrix_registers_multiplies_in_them():
    target = Target(X86, "sapphirerapids", "+amx-int8", 16, 32)
    assert "tdpbusd" in assembly_of(MultiplyByteMatrices(True), target)


def added_neighbours(left, right, count):
    products = left.astype("int32") * right.astype("int32")
    first, *others = (products.shuffle(range(start, products.lanes, count)) for start in range(count))
    return sum(others, first)


@dataclass(frozen=True)
class EmulatedFourWay(FourWay):
    def instruction(self, name, dtype, total, left, right):
        return total + added_neighbours(left.reinterpret("int8") if ".sdot." in name else left, right, 4)


@dataclass(frozen=True)
class EmulatedPairs(InPairsOnX86):
    def instruction(self, name, dtype, left, right):
        if name == self.shuffle:
            memory, picked = left.b.array("uint8", left.lanes), left.b.array("uint8", left.lanes)
            memory.store(left)
            picked.store(right)
            for at in left.b.range(left.lanes):
                picked[at] = (picked[at] < 128).select(memory[(at & -16) + (picked[at] & 15).astype("int64")], 0)
            return picked.load(left.lanes)
        pairs = added_neighbours(left, right, 2)
        return pairs if dtype == "int32" else pairs.at_least(-32768).at_most(32767).astype("int16")


def emulation_of(dot):
    return {FourWay: EmulatedFourWay, InPairsOnX86: EmulatedPairs}.get(type(dot), type(dot))(*astuple(dot))


each_entry = pytest.mark.parametrize("dot", BYTE_DOTS, ids=lambda dot: f"{dot.name}-{dot.lanes}")


@each_entry
@pytest.mark.parametrize(("bits", "zero_points"), [(4, "none"), (8, "packed")])
def test_each_entry_is_exact_for_the_largest_operands(monkeypatch, dot, bits, zero_points):
    monkeypatch.setattr(product, "byte_dot_for", lambda target: emulation_of(dot))
    layer = Layer(64, 37, bits, zero_points=zero_points)
    layer.fields[:2] = (1 << bits) - 1
    x = layer.steps(11)
    x[:2] = [[127 / 128], [-127 / 128]]
    proto, name = layer.model(4)
    stream = [{name: x[:3]}, {name: x}]
    for feeds, (y,) in zip(stream, run_each_guarded(monkeypatch, proto, stream, vector_width=dot.lanes)):
        layer.assert_right(y, feeds[name])


@each_entry
def test_each_entry_is_exact_for_bytes_of_the_whole_range(monkeypatch, dot):
    monkeypatch.setattr(weights, "byte_dot_for", lambda target: emulation_of(dot))
    x, w = whole_range("uint8", 15, 70), whole_range("int8", 70, 37)
    x[0], x[1], w[:, 0], w[:, 1] = 255, 0, -128, 127
    constants = {"w": w, "xz": np.uint8(3), "wz": whole_range("int8", 37)}
    proto = model("g (uint8[n,70] x) => (y) { y = MatMulInteger(x, w, xz, wz) }", constants=constants)
    (y,) = run_guarded(monkeypatch, proto, {"x": x}, vector_width=dot.lanes)
    np.testing.assert_array_equal(y, (x.astype(int) - 3) @ (w.astype(int) - constants["wz"]))
