"""The few routines that Python calls. Their code is found with no import of their source or of LLVM."""

import ctypes
import hashlib
import importlib
from collections.abc import Callable
from enum import Enum
from functools import cache

from opdock.plugin import compile_error
from opdock.toolkit import DiskCache, fingerprint, uninterrupted
from opdock_jit.machine import identity
from opdock_jit.runtime.linker import code_at, link

DISK_CACHE = DiskCache("jit-2")


class Service(Enum):
    """A routine's module, its class, and its count of parameters."""

    REPLAY = "native", "Replay", 6
    SERVE = "native", "Serve", 2
    FIT = "fitting", "Fit", 2
    REPEAT = "repeating", "Repeat", 5

    @property
    def key(self) -> str | None:
        return fingerprint() and hashlib.sha256(f"{identity()} {fingerprint()} {self.name}".encode()).hexdigest()


def was_compiled_before() -> bool:
    """By this very installation, which shows that its LLVM works."""
    return bool((key := Service.REPLAY.key) and DISK_CACHE.load(key))


@cache
def callable_service(service: Service) -> Callable[..., int]:
    """As a Python function, which releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * service.value[2])(service_address(service))


@cache
def service_address(service: Service) -> int:
    if (key := service.key) and (code := DISK_CACHE.load(key)):
        try:
            return link(code)
        except Exception as error:
            raise compile_error("cpu-jit", error) from error
    with uninterrupted():
        from opdock_jit.codegen.compiler import compiler_for
        from opdock_jit.codegen.target import host_target

        routine = getattr(importlib.import_module(f"{__package__}.{service.value[0]}"), service.value[1])
    address = compiler_for(host_target()).address(routine())
    if key:
        DISK_CACHE.save(key, code_at(address))
    return address
