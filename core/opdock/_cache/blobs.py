"""Arrays in files that are named by their checksum, and mapped read-only so that processes share them."""

import os
import shutil
import weakref
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.lib.array_utils import byte_bounds

from opdock._cache.digests import remembered
from opdock._cache.folder import drafting
from opdock._cache.mapping import HUGE_PAGE, map_file
from opdock._ir.types import Array

BLOB = ".data"
_ALIGNMENT = 64
_SLACK = 4096
"""Vector code may read a little beyond an array."""
_READ_SIZE = 1 << 18


class Copied(NamedTuple):
    """Memory of this process whose contents are in a blob."""

    address: int
    size: int
    owner: weakref.ref[Array]
    blob: "Blob"
    offset: int


_address, _offset = attrgetter("address"), attrgetter("offset")


class Blob:
    """One file. It has no name while it is being filled."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.originals: list[Copied] = []
        """What it was written from, in order."""
        self.unwritten: list[tuple[int, Array]] = []
        self.size = self.inode = 0
        self.mapping: weakref.ref[Array] | None = None

    def view(self, start: int, size: int, mapping: Array) -> tuple[Array, int]:
        """Bytes that hold this span, and where it starts in them. Two sessions share the original while it lives."""
        if at := bisect_right(self.originals, start, key=_offset):
            original = self.originals[at - 1]
            if (owner := original.owner()) is not None and start + size <= original.offset + original.size:
                return _bytes_of(owner), original.address - owner.ctypes.data + start - original.offset
        return mapping, start


class Blobs:
    """Those of one folder. Memory that is in one of them is never written again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_name: dict[str, Blob] = {}
        self._by_owner: dict[int, list[Copied]] = {}

    def place(self, array: Array, new: Blob) -> tuple[Blob, int, tuple[int, ...]]:
        """The blob that has the array, its first element's offset, and its strides. If none has, `new` takes it."""
        owner, (low, high) = _owner(array), byte_bounds(array)
        known = self._by_owner.get(id(owner), [])
        if at := bisect_right(known, low, key=_address):
            found = known[at - 1]
            is_at_hand = found.blob is new or self._by_name.get(found.blob.name) is found.blob
            if is_at_hand and found.owner() is owner and high <= found.address + found.size:
                return found.blob, found.offset + array.ctypes.data - found.address, array.strides
        if high - low > array.nbytes or not owner.flags.forc or not _holds(owner, low, high):
            return self.place(array.copy(), new)
        offset = new.size + (low - new.size) % _ALIGNMENT
        new.unwritten.append((offset, _bytes_of(owner)[low - owner.ctypes.data :][: high - low]))
        new.originals.append(self._note(Copied(low, high - low, weakref.ref(owner), new, offset)))
        new.size = offset + high - low
        return new, offset + array.ctypes.data - low, array.strides

    def write(self, blob: Blob) -> None:
        try:
            if blob.size > shutil.disk_usage(self._folder).free // 2:
                raise OSError("the disk is too full")
            checksum = xxhash.xxh3_128()
            with drafting(self._folder) as draft:
                with draft.open("wb") as file:
                    for chunk in _chunks(blob):
                        checksum.update(chunk)
                        file.write(chunk)
                path = self._folder / (checksum.hexdigest() + BLOB)
                if not path.exists():  # or processes that have mapped it would share it with no later one
                    draft.replace(path)
        finally:
            blob.unwritten = []
        blob.name = path.name
        self._by_name[blob.name] = blob

    def open(self, name: str) -> tuple[Blob, Array]:
        """With its mapping. A damaged one is removed."""
        blob, path = self._by_name.setdefault(name, Blob(name)), self._folder / name
        with path.open("rb", buffering=0) as file:
            if remembered(BLOB, lambda: [os.fstat(file.fileno())], lambda: _checksum(file)) + BLOB != name:
                del self._by_name[name]
                path.unlink()
                raise OSError(f"{path} is damaged")
            status = os.fstat(file.fileno())
            if (mapping := blob.mapping() if blob.mapping else None) is None or blob.inode != status.st_ino:
                mapping = map_file(file.fileno(), status.st_size)
                blob.mapping, blob.inode = weakref.ref(mapping), status.st_ino
                self._note(Copied(mapping.ctypes.data, mapping.size, blob.mapping, blob, 0))
        return blob, mapping

    def forget_lost(self) -> None:
        """Another process may have pruned them."""
        self._by_name = {name: blob for name, blob in self._by_name.copy().items() if (self._folder / name).exists()}
        self._by_owner = {key: known for key, known in self._by_owner.copy().items() if known[0].owner() is not None}

    def _note(self, copied: Copied) -> Copied:
        known = self._by_owner.get(key := id(copied.owner()), [])
        if not known or known[0].owner() is not copied.owner():
            self._by_owner[key] = [copied]
        else:
            insort(known, copied, key=_address)
        return copied


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _holds(owner: Array, low: int, high: int) -> bool:
    return owner.ctypes.data <= low and high <= owner.ctypes.data + owner.nbytes


def _bytes_of(owner: Array) -> Array:
    view = owner.reshape(-1, order="A").view(np.uint8)
    view.flags.writeable = False
    return view


def _chunks(blob: Blob) -> Iterator[memoryview]:
    """The file's bytes, a huge page at a time. Each is overwritten by the next."""
    size = blob.size + _SLACK
    page, parts = np.empty(min(size, HUGE_PAGE), np.uint8), deque(blob.unwritten)
    for start in range(0, size, HUGE_PAGE):
        page[:] = 0
        while parts and parts[0][0] < start + page.size:
            offset, data = parts.popleft()
            fits = data[: start + page.size - offset]
            page[offset - start :][: fits.size] = fits
            if fits.size < data.size:
                parts.appendleft((offset + fits.size, data[fits.size :]))
        yield page[: size - start].data


def _checksum(file: Any) -> str:
    """By reading, since the mapping's pages would count as the process's memory."""
    checksum, buffer = xxhash.xxh3_128(), memoryview(bytearray(_READ_SIZE))
    while count := file.readinto(buffer):
        checksum.update(buffer[:count])
    return checksum.hexdigest()
