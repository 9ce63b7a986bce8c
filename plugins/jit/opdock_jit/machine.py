"""What the provider must know of this machine before it has imported LLVM, which a saved plan does not need."""

import ctypes
import platform
import sys
from functools import cache

from opdock.toolkit import uninterrupted

IS_X86_LINUX = sys.platform == "linux" and platform.machine() == "x86_64"

_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA = 158, 0x1023, 18


@cache
@uninterrupted()
def identity() -> str:
    """What code depends on beyond the toolkit's `fingerprint`, which knows the processor well only on Linux."""
    import llvmlite

    if IS_X86_LINUX:
        return str(llvmlite.__version__)
    from opdock_jit.codegen.target import host_target

    return f"{llvmlite.__version__} {host_target()}"


@cache
def may_use_matrix_registers() -> bool:
    """Linux wants a process to ask for Intel's AMX first, and may refuse."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA))
    return IS_X86_LINUX and ctypes.CDLL(None).syscall(*request) == 0


def has_asked_for_matrix_registers() -> bool:
    return bool(may_use_matrix_registers.cache_info().currsize) and may_use_matrix_registers()
