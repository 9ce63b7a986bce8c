"""Compiling routines and linking them into the process, each at most once."""

import gc
import logging
from functools import cache

import llvmlite.binding as llvm

from opdock.plugin import compile_error
from opdock.toolkit import uninterrupted
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.cache_key import key_of_routine, key_of_text
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target
from opdock_jit.runtime.linker import SYMBOL, USES_JIT_LINK, link
from opdock_jit.runtime.services import DISK_CACHE

_ADDRESSING = (
    {"reloc": "pic", "codemodel": "small"} if USES_JIT_LINK else {"reloc": "static", "codemodel": "jitdefault"}
)

progress = logging.getLogger("opdock.progress")


class Compiler:
    """LLVM is called uninterrupted: Ctrl-C or a fork in the middle of a call would leave llvmlite's lock held."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._addresses: dict[Routine, int] = {}
        with uninterrupted():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
                cpu=target.cpu, features=target.features, opt=2, jit=True, **_ADDRESSING
            )

    def address(self, routine: Routine) -> int:
        """Where the routine's machine code is."""
        if routine not in self._addresses:
            try:
                with uninterrupted():
                    self._addresses[routine] = self._addresses.get(routine) or link(self._code(routine))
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
            progress.debug("Compiling routine %d: %s", len(self._addresses) + 1, type(routine).__name__)
            code = self._compile(text or self._generate(routine))
            DISK_CACHE.save(key, code)
            gc.collect(0)  # the IR is full of cycles, and the collector is off while a run is recorded
        return code

    def _generate(self, routine: Routine) -> str:
        builder = Builder(SYMBOL, routine.parameter_count, self.target)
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


@cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)
