"""Keeping the saved models within their size, and clearing the cache. Other processes may be at work meanwhile.

A process that has mapped a file keeps its contents after the file is removed.
"""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

from opdock._cache.blobs import BLOB
from opdock._cache.entries import ORIGIN, PLAN, RECORD, models_folder
from opdock._cache.folder import DRAFT, root, unsealed
from opdock._cache.records import blob_names

_MOST_PLANS = 1000
_ABANDONED_SECONDS = 600
"""A file that no record names may belong to one that is still being written."""
_MODEL_NAME = re.compile(r"[0-9]+-[0-9a-f]{40}-[0-9a-f]{40}")
_KEY = re.compile(r"[0-9a-f]+")


class _Model:
    def __init__(self, place: Path) -> None:
        self.place, self.files = place, dict[Path, os.stat_result]()
        for file in place.iterdir():
            with contextlib.suppress(OSError):
                self.files[file] = file.stat()

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.files.values())

    def named(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix in suffixes]

    def remove(self) -> None:
        shutil.rmtree(self.place, ignore_errors=True)
        self.files = {}

    def remove_plan(self, plan: Path) -> None:
        if self.named(PLAN) == [plan]:
            self.remove()
        else:
            own = _needed([plan])
            self._unlink([plan])
            self._unlink([self.place / name for name in own - _needed(self.named(PLAN, RECORD))])

    def remove_abandoned(self) -> None:
        old = [file for file, status in self.files.items() if time.time() - status.st_mtime > _ABANDONED_SECONDS]
        if self.files and len(old) == len(self.files) and not self.named(PLAN):
            self.remove()
        needed = _needed(self.named(PLAN, RECORD))
        self._unlink([file for file in old if file.suffix in (BLOB, DRAFT) and file.name not in needed])

    def _unlink(self, files: list[Path]) -> None:
        for file in self.files.keys() & files:
            del self.files[file]
            with contextlib.suppress(OSError):
                file.unlink()


def prune(limit: int) -> None:
    """Remove the models whose files are gone, and then the plans that have been unused for longest."""
    models = _models()
    notes = sorted((model.files[note].st_mtime_ns, note) for model in models for note in model.named(ORIGIN))
    latest = {note.name: note for _, note in notes}  # a path has one model at a time
    for model in models:
        origins = model.named(ORIGIN)
        if origins and not any(latest[note.name] == note and _leads_somewhere(note) for note in origins):
            model.remove()
        model.remove_abandoned()
    plans = [(model.files[plan].st_mtime_ns, plan, model) for model in models for plan in model.named(PLAN)]
    size = sum(model.size for model in models)
    for removed, (_, plan, model) in enumerate(sorted(plans)):
        if size <= limit and len(plans) - removed <= _MOST_PLANS:
            break
        size -= model.size
        model.remove_plan(plan)
        size += model.size


def model_count() -> int:
    return sum(bool(model.named(PLAN)) for model in _models())


def total_size() -> int:
    return sum(model.size for model in _models()) + sum(_small_entries().values())


def clear() -> None:
    for model in _models():
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(model.place)
    for file in _small_entries():
        file.unlink(missing_ok=True)


def _small_entries() -> dict[Path, int]:
    """Those of every `DiskCache`, with their sizes. The seal tells them from what else the user keeps in the folder."""
    sizes = {}
    for file in root().glob("*/*"):
        with contextlib.suppress(OSError):
            if _KEY.fullmatch(file.name) and file.is_file():
                sizes[file] = len(unsealed(file.name, file.read_bytes()))
    return sizes


def _models() -> list[_Model]:
    models = []
    for place in models_folder().glob("*"):
        with contextlib.suppress(OSError):
            models += [_Model(place)] if _MODEL_NAME.fullmatch(place.name) else []
    return models


def _needed(records: list[Path]) -> set[str]:
    names = set()
    for record in records:
        with contextlib.suppress(OSError):
            names.update(blob_names(record))
    return names


def _leads_somewhere(note: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return Path(os.fsdecode(note.read_bytes())).exists()
    return False
