"""Where the cache is, how large it may be, and who may touch it."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import xxhash

from opdock._interrupts import uninterrupted
from opdock.errors import InvalidArgument

DRAFT = ".draft"
SEAL_SIZE = 16
_DEFAULT_SIZE = "10G"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def root() -> Path:
    if chosen := os.environ.get("OPDOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    with uninterrupted():
        import platformdirs

    return platformdirs.user_cache_path("opdock", appauthor=False)


def size_limit() -> int:
    """In bytes. With 0 the cache is neither read nor written."""
    text = os.environ.get("OPDOCK_CACHE_SIZE") or _DEFAULT_SIZE
    if not (found := re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([KMGT]?)B?\s*", text.upper())):
        raise InvalidArgument(f"OPDOCK_CACHE_SIZE is {text!r}. Give a size such as 500M or 10G, or 0 for no cache.")
    return int(float(found[1]) * _UNITS[found[2]])


def check_private(place: Path) -> None:
    """What is read from here is executed, so only this user and root may be able to write to it."""
    status = place.stat()
    if hasattr(os, "geteuid") and (status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022):
        raise PermissionError(f"others can write to {place}")


def make_private(place: Path) -> None:
    for each in place.parent, place:
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_private(place)


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A new file that only its owner can read. It is removed, unless it has been renamed by the end."""
    draft = folder / (os.urandom(8).hex() + DRAFT)
    try:
        draft.touch(0o600, exist_ok=False)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with drafting(path.parent) as draft:
        draft.write_bytes(data)
        draft.replace(path)


def sealed(name: str, contents: bytes) -> bytes:
    """With a checksum, which also ties the contents to their name."""
    return _checksum(name, contents) + contents


def unsealed(name: str, data: bytes) -> bytes:
    if data[:SEAL_SIZE] != _checksum(name, contents := data[SEAL_SIZE:]):
        raise OSError(f"{name} is damaged")
    return contents


def _checksum(name: str, contents: bytes) -> bytes:
    checksum = xxhash.xxh3_128(f"{name}\0".encode())
    checksum.update(contents)
    return checksum.digest()
