"""Writing an export's files, over nothing but what an earlier export wrote and nobody has changed."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

from opdock.errors import InvalidArgument
from opdock.toolkit import write_files

Pieces: TypeAlias = Callable[[], Iterable[bytes | memoryview]]
"""Gives a file's contents, as often as it is asked."""

RECORD = "opdock-export.json"
"""Has the digest of each file that the last export wrote."""

_FORMAT_VERSION = 1


def write_export(folder: Path, files: Mapping[str, Pieces]) -> None:
    """Writes all of the files or none."""
    digests = {name: _digest(pieces()) for name, pieces in files.items()}
    recorded = _read_record(folder / RECORD)
    others = [name for name in files if not _is_absent_or(folder / name, digests[name], (recorded or {}).get(name))]
    if in_the_way := others + [RECORD] * (recorded is None):
        raise InvalidArgument(
            f"{str(folder)!r} has {', '.join(in_the_way)}, which no export wrote or which changed since. "
            "Nothing was written. Move them away, or export to another folder."
        )
    writers: dict[Path, Callable[[BinaryIO], object]] = {
        **{folder / name: partial(_write, pieces) for name, pieces in files.items()},
        folder / RECORD: partial(_write, lambda: [_record(digests)]),
    }
    new_folders = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_files(writers)
    except BaseException:
        for each in new_folders:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise


def _record(digests: Mapping[str, str]) -> bytes:
    return json.dumps({"format_version": _FORMAT_VERSION, "sha256": digests}, indent=2).encode()


def _read_record(path: Path) -> dict[str, str] | None:
    """Empty if there is none, and None if something else has its name."""
    if not os.path.lexists(path):
        return {}
    if not _is_plain_file(path):
        return None
    text = path.read_bytes()
    try:
        digests = dict(json.loads(text)["sha256"])
    except (ValueError, TypeError, KeyError):
        return None
    return digests if _record(digests) == text else None


def _is_absent_or(path: Path, *digests: str | None) -> bool:
    if not _is_plain_file(path):
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in digests


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _write(pieces: Pieces, file: BinaryIO) -> None:
    file.writelines(pieces())
