"""From the text of LLVM's IR to an object file, on several threads at once.

LLVM allows that if each thread has its own context and target machine. llvmlite takes one lock around every call, so
the two calls that take all the time are let past it. That holds only within `emit`, and only if llvmlite's lock is
where we know it. Otherwise threads merely take turns.
"""

import contextlib
import threading
from typing import Any

import llvmlite.binding as llvm

from opdock_jit.codegen.target import Target
from opdock_jit.runtime.linker import USES_JIT_LINK

_ADDRESSING = (
    {"reloc": "pic", "codemodel": "small"} if USES_JIT_LINK else {"reloc": "static", "codemodel": "jitdefault"}
)
_LONG_CALLS = "LLVMPY_RunNewModulePassManager", "LLVMPY_TargetMachineEmitToMemory"


class _Thread(threading.local):
    is_emitting = False


_thread = _Thread()


class _UnlessEmitting:
    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        if not _thread.is_emitting:
            self._lock.__enter__()

    def __exit__(self, *details: Any) -> None:
        if not _thread.is_emitting:
            self._lock.__exit__(*details)


for _name in _LONG_CALLS:
    with contextlib.suppress(AttributeError):
        _call = getattr(llvm.ffi.lib, _name)
        _call._lock = _UnlessEmitting(_call._lock)


class Backend:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle_machines: list[Any] = []

    def emit(self, text: str, needs_few_passes: bool = False) -> bytes:
        machine = self._machine()
        _thread.is_emitting = True
        try:
            with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
                module.data_layout = str(machine.target_data)
                module.verify()
                _tidy(module, machine, needs_few_passes)
                return machine.emit_object(module)
        finally:
            _thread.is_emitting = False
            self._idle_machines.append(machine)

    def _machine(self) -> Any:
        with contextlib.suppress(IndexError):
            return self._idle_machines.pop()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self._target.triple).create_target_machine(
            cpu=self._target.cpu, features=self._target.features, opt=2, jit=True, **_ADDRESSING
        )


def _tidy(module: Any, machine: Any, needs_few_passes: bool) -> None:
    """Routines are vectorised and unrolled by hand, so LLVM has no more to do."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, tuning)
    (_few_passes() if needs_few_passes else builder.getModulePassManager()).run(module, builder)


def _few_passes() -> Any:
    """Variables go into registers. Hoisting and sharing of arithmetic are left to the code generator."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    return passes
