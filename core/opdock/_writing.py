"""Writing files whole or not at all."""

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from opdock.errors import Fail

Contents = bytes | Callable[[BinaryIO], object]
"""A file's bytes, or a function that writes them to the file that it is given."""

_MOST_LINKS = 40


def write_files(files: Mapping[Path, Contents]) -> None:
    """Write all the files, or raise `Fail`. After a full disk or Ctrl-C, the older files are as they were.

    A link is followed, and a file that is replaced keeps its permissions. A pipe, a device or /dev/stdout is written
    into. Whether an existing file may be replaced is for the caller to decide.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, contents in files.items():
            with _blaming(path):
                if not is_stream(path):
                    drafts[path] = _target(path).with_name(f".opdock-{secrets.token_hex(8)}.tmp")
                    _write_draft(drafts[path], contents, path)
        for path, contents in files.items():
            with _blaming(path):
                if path not in drafts:
                    _write_stream(path, contents)
        for path, draft in drafts.items():
            with _blaming(path):
                draft.replace(_target(path))
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def is_stream(path: Path) -> bool:
    """Whether the path is something to write into, and not a file to replace."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _descriptor(path: Path) -> int | None:
    """The open file of this process that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and _target(path.parent) == _target(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _write_draft(draft: Path, contents: Contents, replaced: Path) -> None:
    with draft.open("xb") as file:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # it is new, or its file system has no modes
            old = replaced.stat()
            draft.chmod(stat.S_IMODE(old.st_mode) & 0o777)
            if hasattr(os, "chown"):
                os.chown(draft, old.st_uid, old.st_gid)
        _fill(file, contents)


def _write_stream(path: Path, contents: Contents) -> None:
    whole = io.BytesIO()  # a stream can neither seek, nor take back half of a file
    _fill(whole, contents)
    descriptor = _descriptor(path)
    # Opening /dev/stdout by its name would empty a file that the shell is appending to.
    with path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(whole.getbuffer())


def _fill(file: BinaryIO, contents: Contents) -> None:
    if isinstance(contents, bytes):
        file.write(contents)
    else:
        contents(file)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Fail(f"Cannot write {str(path)!r}: {error.strerror or error}.") from error
