"""One folder for each model: its records, their blobs, and a note of each path that it was opened by."""

import contextlib
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import xxhash

from opdock._cache.blobs import Blobs
from opdock._cache.folder import check_private, make_private, root, write_whole
from opdock._cache.records import read_record, write_record

RECORD, PLAN, ORIGIN = ".record", ".plan", ".origin"
"""The files' suffixes. A plan is a record whose time of modification is that of its last use."""


def models_folder() -> Path:
    return root() / "models-1"


def entry_names(prefix: str) -> list[str]:
    check_private(place := models_folder())
    return [name for name in os.listdir(place) if name.startswith(prefix)]  # noqa: PTH208


class Entry:
    def __init__(self, place: Path) -> None:
        self._place, self._blobs = place, Blobs(place)
        self._locks: dict[int, threading.Lock] = {}
        """By the process, since a fork may copy one while it is held."""

    def read(self, name: str) -> Any:
        record = read_record(self._place / name, self._blobs)
        with contextlib.suppress(OSError):
            os.utime(self._place / name)
        return record

    def write(self, name: str, record: Any) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            make_private(self._place.parent)
            make_private(self._place)
            write_record(self._place / name, record, self._blobs)

    def note_origin(self, model: Path) -> None:
        note = self._place / (xxhash.xxh3_128_hexdigest(os.fsencode(model)) + ORIGIN)
        with contextlib.suppress(OSError):
            os.utime(note) if note.exists() else write_whole(note, os.fsencode(model))


_in_use: weakref.WeakValueDictionary[Path, Entry] = weakref.WeakValueDictionary()


def entry(name: str) -> Entry:
    """The sessions of a process share one, and so its mappings."""
    place = models_folder() / name
    return _in_use.setdefault(place, Entry(place))
