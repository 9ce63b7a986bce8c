"""The files that hold a model's external data."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from opdock._load.files import Contents, MappedContents, open_contents
from opdock.errors import InvalidGraph

_DROP_INTERVAL = 0.02


class ExternalData:
    """Finds a file among the given `files`, or else in the first of `folders`. A link may lead into any of those."""

    def __init__(self, folders: Sequence[Path] = (), files: Mapping[str, bytes] | None = None) -> None:
        self.mapped: list[MappedContents] = []
        self._folders = [folder.resolve() for folder in folders]
        self._files = {os.path.normpath(name): Contents(data) for name, data in (files or {}).items()}

    def open(self, location: str, tensor: str) -> Contents:
        key = os.path.normpath(location)
        if key not in self._files:
            self._files[key] = contents = open_contents(self._locate(location, tensor), f"The data file of {tensor!r}")
            if isinstance(contents, MappedContents):
                self.mapped.append(contents)
        return self._files[key]

    def check(self) -> None:
        """Raise if a run would read weights from a file that has been overwritten."""
        for contents in self.mapped:
            if contents.in_use:
                contents.check()

    @contextlib.contextmanager
    def dropping_pages(self) -> Iterator[None]:
        """While providers pack mapped weights, keep the originals from adding to the process's memory."""
        if not self._folders:
            yield
            return
        finished = threading.Event()

        def drop() -> None:
            last = False
            while not last:
                last = finished.wait(_DROP_INTERVAL)
                for contents in self.mapped:
                    contents.drop_pages()

        dropper = threading.Thread(target=drop, name="opdock-load", daemon=True)
        dropper.start()
        try:
            yield
        finally:
            finished.set()
            dropper.join()

    def _locate(self, location: str, tensor: str) -> Path:
        if not self._folders:
            raise InvalidGraph(f"Tensor {tensor!r} has its data in {location!r}, so open the model by its path.")
        written = PureWindowsPath(location)  # which knows both kinds of separator
        if "\0" not in location and not written.anchor:
            path = Path(os.path.normpath(self._folders[0] / written.as_posix()))
            target = Path(os.path.realpath(path))
            if path.is_relative_to(self._folders[0]) and any(map(target.is_relative_to, self._folders)):
                return path
        raise InvalidGraph(f"Tensor {tensor!r} has its data in {location!r}, which is outside the model's folder.")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "mapped": []}  # a mapped file is pickled as its bytes
