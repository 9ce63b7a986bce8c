"""Where a session keeps a model that came from files: in a mapped file with no name, which nobody else can change.

A weight that a provider reads as it is comes straight from there. One that it packs costs no memory afterwards, and is
still at hand for another plan or a pickle. The system removes the file with its last array, however the process ends.
What came from memory never gets here, since it may have been decrypted there.
"""

import _thread
import contextlib
import logging
import mmap
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np

from opdock._cache.mapping import OwnMapping, is_in_memory, map_file
from opdock._ir.types import Array
from opdock._load.files import Contents, OpenFile, Recalled
from opdock.errors import NoSuchFile

log = logging.getLogger("opdock")

LARGEST_IN_MEMORY = 1 << 20
"""So little is not worth a file."""
SMALLEST_SHARED = 1 << 14
"""A smaller tensor is copied out, since reading it would bring its neighbours' pages back."""
_ALIGNMENT = 64
_DROP_INTERVAL = 0.02


class PrivateCopy:
    """Takes parts of the given `lengths`. Use it in `contextlib.closing`: the parts outlive it."""

    def __init__(self, lengths: Collection[int]) -> None:
        size = sum(map(_padded, lengths))
        self._is_small = size <= LARGEST_IN_MEMORY
        self._file: IO[bytes] | None = None
        if not self._is_small and (mapped := _mapped_file(size)):
            self._file, self._memory = mapped
        self._used = 0

    def take(self, origin: OpenFile, start: int, length: int, *, is_weight: bool = True) -> Contents:
        if self._file is not None:
            try:
                return self._write(self._file, origin, start, length)
            except OSError as error:
                if isinstance(error, NoSuchFile):  # it is the user's file that has failed
                    raise
                log.info("The copy of the model cannot be finished: %s", error)
                self.close()
        if is_weight and length >= SMALLEST_SHARED and not self._is_small:
            return Recalled(origin, start, length)
        return Contents(origin.copy(start, length))

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):  # it tries a write that has failed once more
                file.close()

    def _write(self, file: IO[bytes], origin: OpenFile, start: int, length: int) -> Contents:
        place, self._used = self._used, self._used + _padded(length)
        file.seek(place)
        file.writelines(origin.chunks(start, length))
        file.flush()
        return Contents(self._memory[place : place + length])


def mapping_of(contents: Contents | Array) -> mmap.mmap | None:
    """The private file that these bytes are in."""
    if isinstance(contents, Recalled):
        return None
    owner: Any = contents.array() if isinstance(contents, Contents) else contents
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, OwnMapping) else None


def drop_pages(mappings: Collection[mmap.mmap | None]) -> None:
    """Leave the pages to the system's file cache. They come back when they are next read."""
    for mapping in filter(None, list(mappings)) if hasattr(mmap, "MADV_DONTNEED") else ():
        with contextlib.suppress(OSError):  # as under mlockall
            mapping.madvise(mmap.MADV_DONTNEED)


@contextlib.contextmanager
def dropping_pages(mappings: Collection[mmap.mmap | None]) -> Iterator[None]:
    """While providers pack weights, keep the originals from adding to the process's memory."""
    # These are primitives, since Ctrl-C can leave the locks inside an Event or a Thread held.
    working = _thread.allocate_lock()

    def drop() -> None:
        while not working.acquire(timeout=_DROP_INTERVAL):
            drop_pages(mappings)

    with working:
        if any(mappings):
            with contextlib.suppress(RuntimeError):  # no more threads are allowed
                _thread.start_new_thread(drop, ())
        yield
    drop_pages(mappings)


def _padded(length: int) -> int:
    return length + -length % _ALIGNMENT


def _mapped_file(size: int) -> tuple[IO[bytes], Array] | None:
    for folder in _folders():
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_mapped:
            if size <= shutil.disk_usage(folder).free // 2 and not is_in_memory(folder):
                file = unless_mapped.enter_context(tempfile.TemporaryFile(prefix="opdock-", dir=folder))
                file.truncate(size)
                memory = map_file(file.fileno(), size)
                unless_mapped.pop_all()
                return file, memory
    log.info("There is no folder with room for a copy of the model's %s bytes.", f"{size:,}")
    return None


def _folders() -> Iterator[str]:
    if chosen := os.environ.get("OPDOCK_COPY_DIR"):
        yield from [] if chosen == "none" else [chosen]
        return
    with contextlib.suppress(OSError):
        yield tempfile.gettempdir()
    if os.name == "posix":
        yield "/var/tmp"
