"""A file's contents as they were when it was opened, whatever then happens to its name."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from opdock._ir.types import Array
from opdock.errors import NoSuchFile, StaleModel

LARGEST_COPIED = 8 << 20
"""A larger file is mapped, which costs no memory and outlives the file's deletion or replacement."""


class Contents:
    """Bytes in memory."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def read(self) -> bytes:
        return self._data[:]

    def array(self) -> Array:
        """All the bytes, read-only and with no copy."""
        return np.frombuffer(self._data, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (self.read(),)


class MappedContents(Contents):
    """A mapped file. Writing into the file itself would change these bytes, and cutting it short crash a reader."""

    def __init__(self, mapping: mmap.mmap, path: Path, status: os.stat_result) -> None:
        super().__init__(mapping)
        self._mapping, self._path, self._status = mapping, path, status
        self._arrays: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def read(self) -> bytes:
        self.check()
        data = super().read()
        self.drop_pages()
        return data

    def array(self) -> Array:
        self.check()
        array = super().array()
        self._arrays[id(array)] = array
        return array

    @property
    def in_use(self) -> bool:
        """Whether some weight is still a view of the file."""
        return bool(self._arrays)

    def check(self) -> None:
        changed = self._mapping.size() != len(self)
        with contextlib.suppress(OSError):
            now = self._path.stat()
            changed |= os.path.samestat(now, self._status) and now.st_mtime_ns != self._status.st_mtime_ns
        if changed:
            raise StaleModel(f"{self._path} was overwritten after the session opened it. Create a new session.")

    def drop_pages(self) -> None:
        """Leave the pages to the system's file cache. They come back when they are next read."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)


def open_contents(path: Path, subject: str, may_map: bool = True) -> Contents:
    """`subject` starts any error, as in "The model"."""
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):  # opening a pipe could wait for ever
            raise NoSuchFile(f"{subject}, {path}, is {_describe_non_file(path)}.")
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if may_map and status.st_size > LARGEST_COPIED:
                with contextlib.suppress(OSError):  # some file systems cannot map
                    return MappedContents(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path, status)
            return Contents(file.read())
    except NoSuchFile:
        raise
    except FileNotFoundError:
        raise NoSuchFile(f"{subject}, {path}, does not exist.") from None
    except (OSError, ValueError) as error:
        raise NoSuchFile(f"{subject}, {path}, cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _describe_non_file(path: Path) -> str:
    if not path.is_dir():
        return "not a regular file"
    models = sorted(file.name for file in path.glob("*.onnx"))
    return "a directory" + (f". Name a file in it, such as {models[0]}" if models else ", not a file")
