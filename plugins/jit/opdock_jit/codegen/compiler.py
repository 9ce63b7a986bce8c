"""Compiling routines and linking them into the process, each at most once."""

import ctypes
import dataclasses
import hashlib
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from opdock.toolkit import DiskCache
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target

_SYMBOL = "routine"
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a call
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

DISK_CACHE = DiskCache("jit-1")


class Compiler:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._addresses: dict[Routine, int] = {}
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
        )
        self._linker = keep_forever(llvm.create_lljit_compiler(suppress_errors=True))

    def address(self, routine: Routine) -> int:
        """Where the routine's machine code is."""
        address = self._addresses.get(routine)
        if address is None:
            with _lock:
                address = self._addresses[routine] = self._addresses.get(routine) or self._link(routine)
        return address

    def _link(self, routine: Routine) -> int:
        key = hashlib.sha256(_describe((_generator_digest(), self.target, routine)).encode()).hexdigest()
        code = DISK_CACHE.load(key)
        if code is None:
            code = self._compile(routine)
            DISK_CACHE.save(key, code)
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_SYMBOL)
        return keep_forever(library.link(self._linker, f"{key}.{len(self._addresses)}"))[_SYMBOL]

    def _compile(self, routine: Routine) -> bytes:
        builder = Builder(_SYMBOL, routine.parameter_count, self.target)
        routine.build(builder)
        builder.ir.ret(builder.integer(0).ir)
        module = llvm.parse_assembly(str(builder.module))
        module.data_layout = str(self._machine.target_data)
        module.verify()
        # Routines are vectorised and unrolled by hand, so LLVM need only tidy up.
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(self._machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return self._machine.emit_object(module)


@cache
def compiler_for(target: Target) -> Compiler:
    with _lock:
        return Compiler(target)


def keep_forever(thing: Any) -> Any:
    """Workers may still be in native code while the interpreter exits, so what they use is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@cache
def _generator_digest() -> str:
    """Changes with the compiler and with any file of this package."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _describe(thing: Any) -> str:
    """Like repr, but the same in every process."""
    if dataclasses.is_dataclass(thing):
        return _describe((type(thing).__qualname__, *(getattr(thing, item.name) for item in dataclasses.fields(thing))))
    if isinstance(thing, tuple):
        return f"({','.join(map(_describe, thing))})"
    return f"{thing.__module__}.{thing.__qualname__}" if callable(thing) else repr(thing)
