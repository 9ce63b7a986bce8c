"""Finding the device that the user means."""

import threading
from functools import cache

import pyopencl as cl

from opdock.errors import InvalidArgument, ProviderUnavailable
from opdock_opencl.runtime.device import FORKED, OpenCLDevice, watch_for_forks
from opdock_opencl.runtime.programs import build

_ADVICE = (
    "Install your GPU's OpenCL driver (NVIDIA's is part of its display driver, and on Debian AMD's is "
    'mesa-opencl-icd and Intel\'s is intel-opencl-icd), or get a CPU device with: pip install "pyopencl[pocl]". '
    "On a CPU that is too new for that, such as AMD's Zen 5, install conda-forge's pocl-cpu and set OCL_ICD_VENDORS "
    "to its etc/OpenCL/vendors"
)
_TRIAL = "kernel void run(global float *y) { y[get_global_id(0)] = 1.0f; }"
_OPENING = threading.Lock()


def open_device(wanted: str) -> OpenCLDevice:
    """By index, by a part of its name, or else the best. Every session gets the same object for one device."""
    watch_for_forks()
    if OpenCLDevice.is_forked:
        raise ProviderUnavailable(FORKED)
    with _OPENING:
        usable: list[cl.Device] = []
        for device in filter(lambda each: not _build_failure(each), _devices()):  # later ones need not be started
            if wanted == str(len(usable)) or _is_in(wanted, _name(device)):
                return _opened(device, len(usable))
            usable.append(device)
        broken = [each for each in _devices() if each not in usable and (not usable or _is_in(wanted, _name(each)))]
        reasons = "; ".join(f"{_name(each)} cannot build a program: {_build_failure(each)}" for each in broken)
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
    return OpenCLDevice(_context(device), f"opencl:{index}" if index else "opencl")


@cache
def _context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


@cache
def _build_failure(device: cl.Device) -> str:
    """Why the device cannot build the simplest program, or nothing. A driver may list hardware that it predates."""
    try:
        build(_context(device), _TRIAL, [])
    except cl.Error as error:
        lines = str(error).splitlines() or [type(error).__name__]
        return next((line for line in lines if "error:" in line), lines[0]).strip()
    return ""


@cache
def _devices() -> list[cl.Device]:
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
