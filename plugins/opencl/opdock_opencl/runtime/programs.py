"""Building routines, and keeping the programs in memory and on disk."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Hashable

import pyopencl as cl

from opdock.errors import OpdockError
from opdock.plugin import compile_error
from opdock.toolkit import DiskCache, uninterrupted
from opdock_opencl.codegen.routine import Routine
from opdock_opencl.runtime.survey import build

BINARIES = DiskCache("opencl-1")


class GroupTooLarge(Exception):
    """The driver allows one kernel fewer work-items than the device, as when it is short of registers."""

    def __init__(self, most: int) -> None:
        self.most = most


class Programs:
    def __init__(self, context: cl.Context, device: cl.Device, identity: Hashable) -> None:
        self._context, self._device, self._identity = context, device, identity
        self._options = ["-cl-std=CL1.2", "-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")  # or Floor(6 / 3) could be 1
        # PoCL has a disk cache of its own, and would compile a second time to give a binary.
        self._saves_binaries = device.platform.name != "Portable Computing Language"
        self.kernels: dict[Routine, cl.Kernel] = {}
        self._lock = threading.Lock()

    def kernel(self, routine: Routine) -> cl.Kernel:
        if routine not in self.kernels:
            with self._lock:  # some compilers crash when two threads use them
                if routine not in self.kernels:
                    try:
                        self.kernels[routine] = self._kernel(routine, self._program(routine))
                    except cl.Error as error:
                        log = " ".join(str(error).split())
                        raise self._failure(f"cannot build the kernel {routine.file}: {log}") from error
        return self.kernels[routine]

    def _program(self, routine: Routine) -> cl.Program:
        source, forced = routine.source(), os.environ.get("PYOPENCL_BUILD_OPTIONS")
        key = hashlib.sha256(repr((self._identity, self._options, forced, source)).encode()).hexdigest()
        if binary := BINARIES.load(key):
            with contextlib.suppress(cl.Error):  # a driver may refuse what it made under other settings
                return cl.Program(self._context, [self._device], [binary]).build(self._options)
        program = build(self._context, source, self._options)
        if self._saves_binaries:
            with contextlib.suppress(cl.Error):
                BINARIES.save(key, program.binaries[0])
        return program

    def _kernel(self, routine: Routine, program: cl.Program) -> cl.Kernel:
        with uninterrupted():  # pyopencl may keep what it generates for a kernel in a database
            kernel = cl.Kernel(program, "run")
            kernel.set_scalar_arg_dtypes(routine.argument_dtypes)  # setting an argument then takes 1 us instead of 15
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        if most < routine.group:
            raise GroupTooLarge(most)
        return kernel

    def _failure(self, problem: str) -> OpdockError:
        return compile_error("opencl-gpu", RuntimeError(f"{self._device.name} {problem}"))
