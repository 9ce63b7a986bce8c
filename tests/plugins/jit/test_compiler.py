"""The disk cache, and code for other processors than this one."""

import dataclasses
import errno
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from opdock._cache import disk_cache
from opdock.toolkit.recording import Epilogue
from opdock_jit.codegen import backend, cache_key
from opdock_jit.codegen.backend import Backend
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.codegen.target import host_target
from opdock_jit.provider import JitProvider
from opdock_jit.routines.attention.many import Block
from opdock_jit.routines.elementwise import Copy
from opdock_jit.routines.formula import Finish
from opdock_jit.routines.microkernel import Multiply
from opdock_jit.routines.winograd import Winograd
from opdock_jit.runtime import linker
from opdock_jit.runtime.services import DISK_CACHE
from support import assert_same, node_model, python, run
from support.guard_zones import run_guarded
from support.ragged_nodes import ragged_model

x86_only = pytest.mark.skipif(not host_target().is_x86, reason="llvmlite generates only for its own architecture")


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Asks a new compiler for a routine, as a new process would, and says whether it had to compile."""
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path / "cache"))
    calls, original = [], Backend.emit
    monkeypatch.setattr(Backend, "emit", lambda *arguments: calls.append(1) or original(*arguments))

    def ask(routine=None, target=None):
        calls.clear()
        (compiler := Compiler(target or host_target())).compile([routine or Copy(4)])
        assert linker.link(*compiler.code.values())
        return bool(calls)

    return ask


def test_code_is_reused_only_for_the_same_routine_and_processor(compiles):
    assert [compiles(), compiles(), compiles(Copy(8))] == [True, False, True]
    assert compiles(target=dataclasses.replace(host_target(), cpu="generic"))


def test_threads_compile_the_same_code_and_are_not_held_by_llvmlites_lock(monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", "0")
    routines = [*map(Copy, (1, 2, 4, 8)), *(formula_routine(f"x * {factor}") for factor in range(6))]
    alone, together = Compiler(host_target()), Compiler(host_target())
    alone.compile(routines)
    together.compile(routines, 4)
    assert together.code == alone.code
    assert all(
        isinstance(getattr(backend.llvm.ffi.lib, name)._lock, backend._UnlessEmitting) for name in backend._LONG_CALLS
    )


def formula_routine(source):
    """An elementwise routine whose function comes from another package, and always has the same name."""
    namespace = {"__name__": "acme"}
    exec(f"def activation(x): return {source}", namespace)
    return Finish(Epilogue().after(namespace["activation"]).formulas)


def test_a_changed_formula_from_another_package_is_compiled_again(compiles):
    assert [compiles(formula_routine(source)) for source in ("x * 2", "x * 2", "x * 3")] == [True, False, True]


def test_the_key_covers_the_tools_and_the_source(compiles, monkeypatch):
    assert sys.implementation.cache_tag.replace("cpython-", "") in cache_key.fingerprint()
    compiles()
    for name in "identity", "fingerprint":
        monkeypatch.setattr(cache_key, name, lambda: "another")
        assert compiles()


def test_without_its_source_code_is_keyed_by_what_was_generated(compiles, monkeypatch):
    monkeypatch.setattr(cache_key, "fingerprint", lambda: None)
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(Copy, "build", lambda self, b: None)
    assert compiles()


def test_a_failed_write_leaves_no_file(compiles, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert compiles() and not list(DISK_CACHE.folder.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux places mappings")
def test_code_links_when_the_free_pages_are_gigabytes_apart():
    script = """
import mmap, numpy as np, opdock, support
def apply(op_type):
    return support.run(*support.node_model(op_type, [np.ones(9, np.float32)]), "cpu-jit")[0]
apply("Neg")
near = [mmap.mmap(-1, 1) for _ in range(3000)]
gulf = mmap.mmap(-1, 6 << 30, prot=0)
far = [mmap.mmap(-1, 1) for _ in range(3000)]
for page, op_type in zip(near[::2], ["Erf", "Sigmoid", "Log"]):
    page.close()
    print(round(float(apply(op_type)[0]), 3))
"""
    assert python("-c", script, cwd=Path(__file__).parents[2]).stdout.split() == ["0.843", "0.731", "0.0"]


@pytest.mark.parametrize("op_type", ["Pow", "Sin", "Erf"])
def test_llvm_links_what_the_direct_linker_cannot(op_type, monkeypatch):
    case = node_model(op_type, [np.linspace(1, 2, 19, dtype=np.float32)] * (1 + (op_type == "Pow")))
    direct = run(*case, "cpu-jit")
    monkeypatch.setattr(linker, "_link_directly", lambda code: None)
    monkeypatch.setattr(linker, "_addresses", {})
    assert_same(run(*case, "cpu-jit"), direct, rtol=0, atol=0)
    assert linker._addresses


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"\x01"])
def test_a_damaged_entry_is_replaced(compiles, damage):
    compiles()
    (entry,) = DISK_CACHE.folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_cache_that_cannot_be_written_costs_only_time(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
def test_a_cache_that_others_can_write_is_not_trusted(compiles):
    compiles()
    DISK_CACHE.folder.chmod(0o777)
    assert compiles()


def test_the_cache_is_bounded(compiles, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_FILES", 2)
    monkeypatch.setattr(disk_cache, "_TRIMMING_KEYS", "")
    for size in 1, 2, 4, 8:
        compiles(Copy(size))
    assert len(list(DISK_CACHE.folder.iterdir())) == 2


@x86_only
@pytest.mark.parametrize("routine", [Multiply(), Multiply("int32"), Winograd(), Block("float32", 64)])
def test_code_for_avx512_compiles(compiles, routine):
    features = "+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512vl,+avx512dq"
    assert compiles(routine, dataclasses.replace(host_target(16), cpu="skylake-avx512", features=features))


@x86_only
@pytest.mark.parametrize("op_type", ["Conv", "ConvInteger", "Attention", "Round", "Erf", "LayerNormalization"])
def test_code_for_plain_sse2_runs(op_type, monkeypatch):
    monkeypatch.setattr(
        JitProvider, "_target", lambda _: dataclasses.replace(host_target(4), cpu="x86-64", features="")
    )
    for seed in range(3):
        case = ragged_model(op_type, seed)
        assert_same(run_guarded(monkeypatch, *case), run(*case), rtol=1e-3, atol=1e-3)


def test_shared_constants_keep_the_sign_of_zero():
    b = Builder("f", 0, host_target())
    positive, negative = (str(b.constant(zero, "float32", 4).ir) for zero in (0.0, -0.0))
    assert ("0x8000000000000000" in positive, "0x8000000000000000" in negative) == (False, True)
