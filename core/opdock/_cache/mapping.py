"""Mapping files that opdock wrote itself."""

import contextlib
import ctypes
import mmap
import os
import sys
from pathlib import Path

import numpy as np

from opdock._ir.types import Array

HUGE_PAGE = 2 << 20
"""Linux maps a file with such pages, which spare the TLB, if it was written in whole ones and is aligned."""
_MAP_FIXED = 0x10


class OwnMapping(mmap.mmap):
    """Of such a file. Dropping the pages of any other mapping could lose what was written to it."""


def map_file(descriptor: int, size: int) -> Array:
    if sys.platform == "win32":
        return np.frombuffer(OwnMapping(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    # Before Python 3.13, an mmap keeps a descriptor open. So it only reserves the addresses, and the file goes on top.
    memory = np.frombuffer(OwnMapping(-1, size + -size % HUGE_PAGE, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8, size)
    system_mmap = ctypes.CDLL(None, use_errno=True).mmap
    system_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    system_mmap.restype = ctypes.c_void_p
    address = memory.ctypes.data
    if system_mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "The file cannot be mapped")
    return memory


def is_in_memory(folder: str | Path) -> bool:
    """Many Linux systems keep /tmp there."""
    if sys.platform != "linux":
        return False
    device = Path(folder).stat().st_dev
    number = f" {os.major(device)}:{os.minor(device)} ".encode()
    with contextlib.suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
        return any(number in mount and (b" - tmpfs " in mount or b" - ramfs " in mount) for mount in mounts)
    return False
