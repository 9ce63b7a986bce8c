"""The devices that OpenCL lists, and whether they work.

It imports nothing of opdock, as it is also run as a program, which succeeds if any device works.
"""

from functools import cache

import pyopencl as cl

_TRIAL = "kernel void run(global float *y) { y[get_global_id(0)] = 1.0f; }"


def build(context: cl.Context, source: str, options: list[str]) -> cl.Program:
    # False turns off pyopencl's own cache, which it leaves unused on many drivers.
    return cl.Program(context, source).build(options, cache_dir=False)  # type: ignore[arg-type]


@cache
def context_of(device: cl.Device) -> cl.Context:
    return cl.Context([device])


@cache
def build_failure(device: cl.Device) -> str:
    """Why the device cannot build the simplest program, or nothing. A driver may list hardware that it predates."""
    try:
        build(context_of(device), _TRIAL, [])
    except cl.Error as error:
        lines = str(error).splitlines() or [type(error).__name__]
        return next((line for line in lines if "error:" in line), lines[0]).strip()
    return ""


@cache
def devices() -> list[cl.Device]:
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


if __name__ == "__main__":
    raise SystemExit(all(map(build_failure, devices())))
