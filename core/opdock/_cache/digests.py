"""Remembering the digests of files, for as long as the system says that nobody has written to them."""

import os
import time
from collections.abc import Callable, Sequence

import xxhash

from opdock._cache.disk_cache import DiskCache

SETTLING_SECONDS = 2
"""A file's times are coarse, and mark only the start of a write, so they say nothing of one that is younger."""
SMALLEST_REMEMBERED = 1 << 18

_REMEMBERED = DiskCache("digests-1")


def remembered(subject: object, statuses: Callable[[], Sequence[os.stat_result]], digest: Callable[[], str]) -> str:
    """The result of `digest`, which reads the files that `statuses` describes. `subject` says what it reads of them."""
    before = statuses()
    # Windows has no time of the last change that a program cannot set.
    if os.name != "posix" or sum(each.st_size for each in before) < SMALLEST_REMEMBERED:
        return digest()
    key = _key(subject, before)
    if known := _REMEMBERED.load(key):
        return known.decode()
    are_settled = time.time() - max(each.st_ctime for each in before) > SETTLING_SECONDS
    found = digest()
    if are_settled and _key(subject, statuses()) == key:
        _REMEMBERED.save(key, found.encode())
    return found


def _key(subject: object, statuses: Sequence[os.stat_result]) -> str:
    boot = (time.time() - time.monotonic()) // 10  # a loss of power can damage a file and leave its times
    stamps = [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
    return xxhash.xxh3_128_hexdigest(repr((subject, boot, stamps)).encode())
