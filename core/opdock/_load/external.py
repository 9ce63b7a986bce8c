"""The bytes of the tensors that a model's outline only refers to."""

import contextlib
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from opdock._ir.types import Array
from opdock._load.files import Contents, OpenFile, Origin, open_file
from opdock._load.formats import LFS_POINTER
from opdock._load.private_copy import PrivateCopy, mapping_of
from opdock.errors import InvalidGraph

_HUB_REPOSITORY = re.compile(r"[a-z]+s--.+")
_HUB_STORE_MARKER = ".huggingface-shared-blobs"


class Place(NamedTuple):
    location: str
    start: int
    length: int


class ExternalData:
    """Finds a file among `files`, which must never change, or else in the first of `folders`.

    A link may lead into any of the folders, or to the blobs of the Hugging Face cache that they are in.
    """

    def __init__(self, folders: Sequence[Path] = (), files: Mapping[str, Array] | None = None) -> None:
        self.model_parts: dict[int, Contents] = {}
        """The model's own file, by position."""
        self.taken: dict[Place, Contents] = {}
        self.mappings: set[mmap.mmap | None] = set()
        self._folders = [Path(os.path.realpath(folder)) for folder in folders]
        self._files = {os.path.normpath(name): data for name, data in (files or {}).items()}

    def read(self, place: Place, tensor: str) -> Array:
        if place not in self.taken:
            self.take({place: tensor})
        return self.taken[place].array()

    def take(self, tensors: Mapping[Place, str], model: OpenFile | None = None) -> None:
        """Keep these tensors' bytes as they are now. Their files, and the `model`'s, must not change meanwhile."""
        by_file: dict[str, list[Place]] = defaultdict(list)
        for place in sorted(tensors.keys() - self.taken.keys()):
            by_file[place.location].append(place)
        taken: dict[Place, Contents] = {}
        for location in by_file.keys() & self._files.keys():
            data = self._files[location]
            for place in by_file.pop(location):
                _check_within(Origin(data), place, tensors[place])
                taken[place] = Contents(data[place.start : place.start + place.length])
        opened = [model] if model and by_file else []
        with contextlib.closing(PrivateCopy([each.length for places in by_file.values() for each in places])) as copy:
            for location, places in by_file.items():
                first = tensors[places[0]]
                with open_file(self.locate(location, first), f"The data file of {first!r}") as file:
                    for place in places:
                        _check_within(file, place, tensors[place])
                        taken[place] = copy.take(file, place.start, place.length)
                opened.append(file)
        for file in opened:
            file.check_path()
        self.mappings.update(map(mapping_of, taken.values()))
        self.taken.update(taken)

    def locate(self, location: str, tensor: str) -> Path:
        if not self._folders:
            raise InvalidGraph(f"Tensor {tensor!r} has its data in {location!r}, so open the model by its path.")
        written = PureWindowsPath(location)  # which knows both kinds of separator
        if "\0" not in location and not written.anchor:
            path = Path(os.path.normpath(self._folders[0] / written.as_posix()))
            target = Path(os.path.realpath(path))
            if path.is_relative_to(self._folders[0]) and any(map(target.is_relative_to, self._allowed_folders())):
                return path
        raise InvalidGraph(f"Tensor {tensor!r} has its data in {location!r}, which is outside the model's folder.")

    def _allowed_folders(self) -> Iterator[Path]:
        """In CACHE/models--OWNER--NAME, snapshots/ links into blobs/, which may link on into CACHE/blobs/XX/."""
        yield from self._folders
        for folder in self._folders:
            stores = [folder.parent]
            for repository in folder.parents:
                if _HUB_REPOSITORY.fullmatch(repository.name) and (repository / "snapshots").is_dir():
                    yield repository / "blobs"
                    stores.append(Path(os.path.realpath(repository.parent / "blobs")))
            yield from (store for store in stores if (store / _HUB_STORE_MARKER).is_file())


def _check_within(file: Origin, place: Place, tensor: str) -> None:
    location, start, length = place
    if file.size < 1024 and re.match(LFS_POINTER, file.read(0, file.size)):
        problem = "a Git LFS pointer. Fetch the file itself with `git lfs pull`"
    elif not 0 <= start <= start + length <= file.size:
        problem = f"too short: it has {file.size:,} bytes, not {start:,} to {start + length:,}"
    else:
        return
    raise InvalidGraph(f"Tensor {tensor!r} cannot be read: {location!r} is {problem}.")
