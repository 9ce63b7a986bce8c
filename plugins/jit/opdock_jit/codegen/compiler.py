"""Compiling routines and linking them into the process, each at most once."""

import ctypes
import itertools
import sys
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from opdock.plugin import compile_error
from opdock.toolkit import DiskCache, uninterrupted
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.cache_key import key_of_routine, key_of_text
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target

_SYMBOL = "routine"
# A routine's sections must find each other wherever the free pages are. JITLink keeps them together. On Windows,
# where only the older linker works, the code uses 64-bit addresses.
_USE_JIT_LINK = sys.platform != "win32"
_ADDRESSING = (
    {"reloc": "pic", "codemodel": "small"} if _USE_JIT_LINK else {"reloc": "static", "codemodel": "jitdefault"}
)

DISK_CACHE = DiskCache("jit-1")


class Compiler:
    """LLVM is called uninterrupted: Ctrl-C or a fork in the middle of a call would leave llvmlite's lock held."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._addresses: dict[Routine, int] = {}
        self._library_names = map(str, itertools.count())
        with uninterrupted():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
                cpu=target.cpu, features=target.features, opt=2, jit=True, **_ADDRESSING
            )
            self._linker = keep_forever(llvm.create_lljit_compiler(use_jit_link=_USE_JIT_LINK, suppress_errors=True))

    def address(self, routine: Routine) -> int:
        """Where the routine's machine code is."""
        if routine not in self._addresses:
            try:
                with uninterrupted():
                    self._addresses[routine] = self._addresses.get(routine) or self._link(self._code(routine))
            except Exception as error:
                raise compile_error("cpu-jit", error) from error
        return self._addresses[routine]

    def _code(self, routine: Routine) -> bytes:
        text, key = "", key_of_routine(routine, self.target)
        if key is None:
            text = self._generate(routine)
            key = key_of_text(text, self.target)
        code = DISK_CACHE.load(key)
        if code is None:
            code = self._compile(text or self._generate(routine))
            DISK_CACHE.save(key, code)
        return code

    def _generate(self, routine: Routine) -> str:
        builder = Builder(_SYMBOL, routine.parameter_count, self.target)
        routine.build(builder)
        builder.ir.ret(builder.integer(0).ir)
        return str(builder.module)

    def _compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.data_layout = str(self._machine.target_data)
        module.verify()
        # Routines are vectorised and unrolled by hand, so LLVM need only tidy up.
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(self._machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return self._machine.emit_object(module)

    def _link(self, code: bytes) -> int:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(_SYMBOL)
        return keep_forever(library.link(self._linker, next(self._library_names)))[_SYMBOL]


@cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)


def keep_forever(thing: Any) -> Any:
    """Workers may still be in native code while the interpreter exits, so what they use is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
