"""Reading what belongs to the user, who may change it at any moment. No file of theirs is mapped or kept open."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from opdock._cache.digests import SETTLING_SECONDS, SMALLEST_REMEMBERED, remembered
from opdock._cache.mapping import is_in_memory
from opdock._ir.types import Array
from opdock.errors import NoSuchFile, StaleModel

_CHUNK = 1 << 20


class Contents:
    """Bytes that never change."""

    def __init__(self, data: Any) -> None:
        self._data = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)

    def array(self) -> Array:
        """Always the same memory, which lets a provider see that it has packed a weight before."""
        return self._data


class Origin:
    """Bytes that are the caller's, and so can be read only now."""

    def __init__(self, data: Any) -> None:
        self._view = memoryview(data).cast("B")
        self.size = len(self._view)

    def read(self, start: int, length: int) -> bytes | memoryview:
        return self._view[start : start + length]

    def chunks(self, start: int, length: int) -> Iterator[bytes | memoryview]:
        for at in range(start, start + length, _CHUNK):
            yield self.read(at, min(_CHUNK, start + length - at))

    def copy(self, start: int, length: int) -> Array:
        array = np.empty(length, np.uint8)
        for at, chunk in zip(range(0, length, _CHUNK), self.chunks(start, length)):
            array.data[at : at + len(chunk)] = chunk
        array.flags.writeable = False
        return array

    def digest(self, spans: Sequence[Sequence[int]]) -> str:
        """Each span is a start and a length."""
        return digest_of(chunk for start, length in spans for chunk in self.chunks(start, length))


class OpenFile(Origin):
    """`subject` starts any error, as in "The model". A file that was written just now is read twice."""

    def __init__(self, file: BinaryIO, path: Path, subject: str) -> None:
        self.path, self.subject = path, subject
        self._file, self._status = file, os.fstat(file.fileno())
        self.size = self._status.st_size
        self._is_young = abs(time.time() - self._status.st_ctime) < SETTLING_SECONDS
        self._seen: list[tuple[int, int, int]] = []

    def read(self, start: int, length: int) -> bytes:
        data = self._read(start, length)
        if self._is_young:
            self._seen.append((start, length, zlib.crc32(data)))
        return data

    def digest(self, spans: Sequence[Sequence[int]]) -> str:
        def read() -> str:
            # Writing through a mapping moves a file's times only if the page was clean, and in tmpfs never.
            with contextlib.suppress(OSError):
                os.fsync(self._file.fileno())
            return Origin.digest(self, spans)

        if self.size < SMALLEST_REMEMBERED or self._is_young or is_in_memory(self.path):
            return super().digest(spans)
        return remembered(spans, lambda: [os.fstat(self._file.fileno())], read)

    def check_reads(self) -> None:
        """Raise unless all that was read is of one version of the file."""
        same = all(zlib.crc32(self._read(start, length)) == checksum for start, length, checksum in self._seen)
        self._seen.clear()
        before, now = self._status, os.fstat(self._file.fileno())
        # A writer can put the time of modification back, but not this one. Losing a name moves it too, harmlessly.
        disturbed = now.st_ctime_ns != before.st_ctime_ns and now.st_nlink == before.st_nlink
        if not same or disturbed or _version(now) != _version(before):
            raise self._changed()

    def check_path(self) -> None:
        """Raise if the path now leads to other contents, to which the files that were read later may belong."""
        with contextlib.suppress(OSError):
            if _version(self.path.stat()) != _version(self._status):
                raise self._changed()

    def _read(self, start: int, length: int) -> bytes:
        try:
            self._file.seek(start)
            data = self._file.read(length)
        except OSError as error:
            raise _unreadable(self.path, self.subject, error) from None
        if len(data) != length:
            raise self._changed()
        return data

    def _changed(self) -> StaleModel:
        return StaleModel(f"{self.subject}, {self.path}, changed while it was read. Open it when it is complete.")


class Recalled(Contents):
    """A part of a file that is in memory only while it is in use. After that it is read again, and must be the same."""

    def __init__(self, file: OpenFile, start: int, length: int) -> None:
        array = file.copy(start, length)
        self._path, self._subject, self._span = file.path, file.subject, (start, length)
        self._digest = hashlib.sha256(array.data).digest()
        self._in_use = weakref.ref(array)
        self._until_first_use: Array | None = array

    def array(self) -> Array:
        array, self._until_first_use = self._in_use(), None
        if array is None:
            with contextlib.suppress(NoSuchFile, StaleModel), open_file(self._path, self._subject) as file:
                array = file.copy(*self._span)
            if array is None or hashlib.sha256(array.data).digest() != self._digest:
                raise StaleModel(
                    f"{self._subject}, {self._path}, has changed or gone, and the session had no folder to keep a "
                    "copy in. Create a new session, or set OPDOCK_COPY_DIR to a folder with room."
                )
            self._in_use = weakref.ref(array)
        return array


def digest_of(chunks: Iterable[Any]) -> str:
    """Models come from strangers, who must not be able to make one that is taken for another."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def private_array(array: Array) -> Array:
    """A read-only copy."""
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


@contextlib.contextmanager
def open_file(path: Path, subject: str) -> Iterator[OpenFile]:
    """Leaving the block raises if the file was written to meanwhile."""
    try:
        is_regular = stat.S_ISREG(path.stat().st_mode)
        stream = path.open("rb") if is_regular else None  # opening a pipe could wait for ever
    except (OSError, ValueError) as error:
        raise _unreadable(path, subject, error) from None
    if stream is None:
        raise NoSuchFile(f"{subject}, {path}, is {_describe_non_file(path)}.")
    with stream:
        yield (file := OpenFile(stream, path, subject))
        file.check_reads()


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _unreadable(path: Path, subject: str, error: Exception) -> NoSuchFile:
    if isinstance(error, FileNotFoundError):
        return NoSuchFile(f"{subject}, {path}, does not exist.")
    return NoSuchFile(f"{subject}, {path}, cannot be read: {getattr(error, 'strerror', None) or error}.")


def _describe_non_file(path: Path) -> str:
    if not path.is_dir():
        return "not a regular file"
    models = sorted(file.name for file in path.glob("*.onnx"))
    return "a directory" + (f". Name a file in it, such as {models[0]}" if models else ", not a file")
