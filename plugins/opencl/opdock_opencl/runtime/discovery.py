"""Finding the device that the user means."""

import contextlib
import os
import subprocess
import sys
import threading
from functools import cache

import pyopencl as cl

from opdock.errors import InvalidArgument, ProviderUnavailable
from opdock_opencl.runtime import survey
from opdock_opencl.runtime.device import FORKED, OpenCLDevice, watch_for_forks

_ADVICE = (
    "Install your GPU's OpenCL driver (NVIDIA's is part of its display driver, and on Debian AMD's is "
    'mesa-opencl-icd and Intel\'s is intel-opencl-icd), or get a CPU device with: pip install "pyopencl[pocl]". '
    "On a CPU that is too new for that, such as AMD's Zen 5, install conda-forge's pocl-cpu and set OCL_ICD_VENDORS "
    "to its etc/OpenCL/vendors"
)
_OPENING = threading.Lock()
_SURVEY_SECONDS = 60


def can_wait() -> bool:
    """Whether a device is known to work, though this process has not started OpenCL. Its forks can then use it."""
    is_started = watch_for_forks.cache_info().currsize > 0
    has_python = bool(sys.executable) and not getattr(sys, "frozen", False)
    return not is_started and hasattr(os, "fork") and has_python and _works_in_another_process()


@cache
def _works_in_another_process() -> bool:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = [sys.executable, "-P", survey.__file__]
        done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=_SURVEY_SECONDS)
        return done.returncode == 0
    return False


def open_device(wanted: str) -> OpenCLDevice:
    """By index, by a part of its name, or else the best. Every session gets the same object for one device."""
    watch_for_forks()
    if OpenCLDevice.is_forked:
        raise ProviderUnavailable(FORKED)
    with _OPENING:
        usable: list[cl.Device] = []
        for device in filter(
            lambda each: not survey.build_failure(each), survey.devices()
        ):  # later ones need not be started
            if wanted == str(len(usable)) or _is_in(wanted, _name(device)):
                return _opened(device, len(usable))
            usable.append(device)
        broken = [
            each for each in survey.devices() if each not in usable and (not usable or _is_in(wanted, _name(each)))
        ]
        reasons = "; ".join(f"{_name(each)} cannot build a program: {survey.build_failure(each)}" for each in broken)
    if broken or not usable:
        raise ProviderUnavailable(f"{reasons or 'no OpenCL 1.2 device was found'}. {_ADVICE}")
    listing = "; ".join(f"{index}: {_name(device)}" for index, device in enumerate(usable))
    raise InvalidArgument(f"opencl-gpu has no device {wanted!r}. The devices are {listing}.")


def _name(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name})"


def _is_in(wanted: str, name: str) -> bool:
    """One digit is always an index, but "4090" is a part of a name."""
    return not (wanted.isdecimal() and len(wanted) == 1) and wanted.casefold() in name.casefold()


@cache
def _opened(device: cl.Device, index: int) -> OpenCLDevice:
    return OpenCLDevice(survey.context_of(device), f"opencl:{index}" if index else "opencl")
