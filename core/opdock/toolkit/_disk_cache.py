"""Compiled code, kept between processes."""

import contextlib
import hashlib
import os
import secrets
from pathlib import Path

import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size
_MOST_FILES = 4000
_TRIMMING_KEYS = "0"
"""Keys are hashes, so one save in 16 looks through the folder."""


class DiskCache:
    """One folder in `OPDOCK_CACHE_DIR`, or in the user's cache. It is disposable: any fault in it costs only time.

    Put the format's version in `name`. A key is a hexadecimal hash of all that the entry depends on.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def folder(self) -> Path:
        root = os.environ.get("OPDOCK_CACHE_DIR") or platformdirs.user_cache_path("opdock", appauthor=False)
        return Path(root) / self._name

    def load(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError, RuntimeError):
            if _is_private(self.folder):
                data = (self.folder / key).read_bytes()
                if data[:_DIGEST_SIZE] == _checksum(key, data[_DIGEST_SIZE:]):
                    return data[_DIGEST_SIZE:]
        return None

    def save(self, key: str, contents: bytes) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            place = self.folder
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(place):
                _write_whole(place / key, _checksum(key, contents) + contents)
                if key.startswith(_TRIMMING_KEYS):
                    _trim(place)


def _write_whole(path: Path, data: bytes) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _is_private(place: Path) -> bool:
    """What is read from here is executed, so nobody else may be able to write to it."""
    status = place.stat()
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _trim(place: Path) -> None:
    files = list(place.iterdir())
    if len(files) > _MOST_FILES:
        for file in sorted(files, key=lambda each: each.stat().st_mtime)[: _MOST_FILES // 2]:
            file.unlink(missing_ok=True)
