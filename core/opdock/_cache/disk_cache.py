"""Small entries, such as compiled code."""

import contextlib
from pathlib import Path

from opdock._cache.folder import check_private, make_private, root, sealed, size_limit, unsealed, write_whole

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
        return root() / self._name

    def load(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError, RuntimeError):
            if size_limit():
                check_private(place := self.folder)
                return unsealed(key, (place / key).read_bytes())
        return None

    def save(self, key: str, contents: bytes) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            if size_limit():
                make_private(place := self.folder)
                write_whole(place / key, sealed(key, contents))
                if key.startswith(_TRIMMING_KEYS):
                    _trim(place)


def _trim(place: Path) -> None:
    files = list(place.iterdir())
    if len(files) > _MOST_FILES:
        for file in sorted(files, key=lambda each: each.stat().st_mtime)[: _MOST_FILES // 2]:
            file.unlink(missing_ok=True)
