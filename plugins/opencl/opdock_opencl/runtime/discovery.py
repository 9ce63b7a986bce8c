"""Finding the device that the user means."""

import os
import threading
from functools import cache

import pyopencl as cl

from opdock.errors import InvalidArgument, ProviderUnavailable
from opdock_opencl.runtime.device import FORKED, OpenCLDevice

_ADVICE = (
    "Install your GPU's OpenCL driver (NVIDIA's is part of its display driver, and on Debian AMD's is "
    'mesa-opencl-icd and Intel\'s is intel-opencl-icd), or get a CPU device with: pip install "pyopencl[pocl]"'
)
_OPENING = threading.Lock()


def open_device(wanted: str) -> OpenCLDevice:
    """By index, by a part of its name, or else the best. Every session gets the same object for one device."""
    if _first_user() != os.getpid():
        raise ProviderUnavailable(FORKED)
    with _OPENING:
        devices = _usable_devices()
        if not devices:
            raise ProviderUnavailable(f"no OpenCL 1.2 device was found. {_ADVICE}")
        names = [f"{device.name.strip()} ({device.platform.name})" for device in devices]
        for index, name in enumerate(names):
            if index == int(wanted) if wanted.isdecimal() and int(wanted) < len(names) else _is_in(wanted, name):
                return _opened(index)
    listing = "; ".join(f"{index}: {name}" for index, name in enumerate(names))
    raise InvalidArgument(f"opencl-gpu has no device {wanted!r}. The devices are {listing}.")


def _is_in(wanted: str, name: str) -> bool:
    """One digit is always an index, but "4090" is a part of a name."""
    return not (wanted.isdecimal() and len(wanted) == 1) and wanted.casefold() in name.casefold()


@cache
def _first_user() -> int:
    return os.getpid()


@cache
def _opened(index: int) -> OpenCLDevice:
    return OpenCLDevice(_usable_devices()[index], f"opencl:{index}" if index else "opencl")


@cache
def _usable_devices() -> list[cl.Device]:
    """Discrete GPUs, then other GPUs, then the rest."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # the loader's way to say that no driver is installed
        return []
    return sorted((device for platform in platforms for device in _devices_of(platform) if _suits(device)), key=_rank)


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error:  # a driver whose hardware is absent must not hide the others
        return []


def _suits(device: cl.Device) -> bool:
    version = tuple(map(int, device.version.split()[1].split(".")))  # the standard fixes "OpenCL major.minor ..."
    has_int64 = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
    return version >= (1, 2) and has_int64 and all((device.available, device.compiler_available, device.endian_little))


def _rank(device: cl.Device) -> tuple[bool, bool]:
    return not device.type & cl.device_type.GPU, bool(device.host_unified_memory)
