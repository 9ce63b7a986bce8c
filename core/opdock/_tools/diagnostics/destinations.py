"""The files that the tools write. One may replace its own earlier output, and nothing else."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from opdock._writing import Contents, is_stream, write_files
from opdock.errors import InvalidArgument, NoSuchFile


@dataclass(frozen=True)
class Destination:
    path: Path
    contents: str
    """What goes there, as in "the trace"."""
    is_own: Callable[[BinaryIO], bool]
    """Whether an existing file is what this tool wrote for the same purpose."""

    def check(self) -> None:
        try:
            if is_stream(self.path) and not (self.path.is_dir() or self.path.is_block_device()):
                self._check_permission(self.path)
            else:
                self._check_file(Path(os.path.realpath(self.path)))
        except NoSuchFile:
            raise
        except OSError as error:
            raise NoSuchFile(f"Cannot write {str(self.path)!r}: {error.strerror}.") from None

    def refusal(self) -> InvalidArgument:
        return InvalidArgument(
            f"{str(self.path)!r} already exists, and opdock cannot tell that it wrote it for {self.contents}."
            " Name another file, or delete that one first."
        )

    def _check_file(self, target: Path) -> None:
        if not target.parent.is_dir():
            folder = target.parent if self.path.is_symlink() else self.path.parent
            raise NoSuchFile(f"There is no folder {str(folder)!r} to write {target.name!r} in.")
        if target.is_dir():
            raise NoSuchFile(f"{str(self.path)!r} is a folder. Name a file to write.")
        self._check_permission(target.parent)  # the new file is made beside the old one
        if os.path.lexists(target):
            if not target.is_file():
                raise self.refusal()
            with target.open("rb") as file:
                if file.peek(1) and not self.is_own(file):  # an empty file, as from mktemp, has nothing to lose
                    raise self.refusal()
            self._check_permission(target)

    def _check_permission(self, place: Path) -> None:
        if not os.access(place, os.W_OK):
            raise NoSuchFile(f"There is no permission to write {str(self.path)!r}.")


def file_path(path: str | os.PathLike[str], contents: str) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text or text.endswith(("/", os.sep)):
        raise InvalidArgument(f"{path!r} does not name a file for {contents}.")
    return Path(text)


def check_destinations(destinations: Iterable[Destination]) -> None:
    """Call it before the work, so that none is lost at its end."""
    destinations = list(destinations)
    for destination in destinations:
        destination.check()
    for first, second in combinations(destinations, 2):
        if _is_same_file(first.path, second.path) and not first.path.is_char_device():
            raise InvalidArgument(f"{str(second.path)!r} cannot hold both {first.contents} and {second.contents}.")


def check_not_read(destinations: Iterable[Destination], read: Mapping[Path, str]) -> None:
    """Even a tool's own output must stay once it is an input. `read` says what each file is, as in "the model"."""
    for destination in destinations:
        for path, role in read.items():
            if _status(path) and _is_same_file(destination.path, path):
                raise InvalidArgument(
                    f"{str(destination.path)!r} is {role}. Name another file for {destination.contents}."
                )


def save(files: Mapping[Destination, Contents]) -> None:
    check_destinations(files)  # again, since a file may have appeared during the work
    write_files({destination.path: contents for destination, contents in files.items()})


def _is_same_file(first: Path, second: Path) -> bool:
    found = [status for status in map(_status, (first, second)) if status]
    if not found:  # many file systems ignore case
        return os.path.realpath(first).casefold() == os.path.realpath(second).casefold()
    return len(found) == 2 and os.path.samestat(*found)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (OSError, ValueError):
        return None
