"""Putting object files into the process, each at most once."""

import ctypes
import itertools
import sys
from functools import cache
from typing import Any

from opdock.plugin import compile_error
from opdock.toolkit import uninterrupted
from opdock_jit.machine import IS_X86_LINUX

SYMBOL = "routine"
USES_JIT_LINK = sys.platform != "win32"
"""A routine's sections must find each other wherever the free pages are. JITLink keeps them together. On Windows,
where only the older linker works, the code uses 64-bit addresses."""

_addresses: dict[bytes, int] = {}
_library_names = map(str, itertools.count())


def link(code: bytes) -> int:
    """The address of the object file's routine."""
    if code not in _addresses:
        try:
            with uninterrupted():
                _addresses[code] = _addresses.get(code) or _link_directly(code) or _link_with_llvm(code)
        except Exception as error:
            raise compile_error("cpu-jit", error) from error
    return _addresses[code]


def keep_forever(thing: Any) -> Any:
    """Workers may still be in native code while the interpreter exits, so what they use is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def _link_directly(code: bytes) -> int | None:
    if not IS_X86_LINUX:
        return None
    from opdock_jit.runtime import elf

    loaded = elf.load(code, SYMBOL)
    return loaded and keep_forever(loaded)[1]


def _link_with_llvm(code: bytes) -> int:
    import llvmlite.binding as llvm

    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(SYMBOL)
    return keep_forever(library.link(_llvm_linker(), next(_library_names)))[SYMBOL]


@cache
def _llvm_linker() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return keep_forever(llvm.create_lljit_compiler(use_jit_link=USES_JIT_LINK, suppress_errors=True))
