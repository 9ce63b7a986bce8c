"""The few routines that Python calls. Their code is found with no import of their source or of LLVM."""

import ctypes
import hashlib
import importlib
from collections.abc import Callable
from enum import Enum
from functools import cache
from typing import Any

from opdock.toolkit import DiskCache, fingerprint, uninterrupted
from opdock_jit.machine import identity
from opdock_jit.runtime.linker import link

DISK_CACHE = DiskCache("jit-1")


class Service(Enum):
    """A routine's module, its class, and its count of parameters."""

    REPLAY = "native", "Replay", 6
    SERVE = "native", "Serve", 2
    FIT = "fitting", "Fit", 2
    REPEAT = "repeating", "Repeat", 5

    @property
    def routine(self) -> Any:
        with uninterrupted():
            return getattr(importlib.import_module(f"{__package__}.{self.value[0]}"), self.value[1])()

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
    if not (key := service.key) or not (code := DISK_CACHE.load(key)):
        with uninterrupted():
            from opdock_jit.codegen.compiler import compiler_for
            from opdock_jit.codegen.target import host_target

        compiler = compiler_for(host_target())
        compiler.compile([service.routine])
        code = compiler.code[service.routine]
        if key:
            DISK_CACHE.save(key, code)
    return link(code)
