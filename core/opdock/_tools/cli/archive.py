"""Saving a run's outputs as an .npz that loads without pickle."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from opdock._ir.types import Array, in_numpy_types
from opdock._tools.diagnostics.destinations import Destination, check_not_read, file_path, save
from opdock.errors import InvalidArgument

FORMAT_VERSION = 1
_LONGEST_NAME = 0xFFFF - len(".npy")


class OutputArchive:
    """Refuses a file that it may not replace at once, before the model is loaded."""

    def __init__(self, path: str) -> None:
        self._destination = Destination(file_path(path, "the outputs"), "the outputs", _is_marked)
        self._destination.check()

    def check(self, names: Iterable[str], read: Mapping[Path, str]) -> None:
        """Refuse whatever the names of the outputs, and of the files that the run reads, can show."""
        _check_keys((name, name) for name in names)
        check_not_read([self._destination], read)

    def save(self, outputs: Mapping[str, Any]) -> None:
        entries = [(key, name, array) for name, value in outputs.items() for key, array in _flattened(name, value)]
        _check_keys((key, name) for key, name, _ in entries)
        save({self._destination: partial(_write, {key: array for key, _, array in entries})})


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _flattened(f"{key}.{index}", item)
    elif not isinstance(value, np.ndarray):
        yield key, np.array(json.dumps(value, default=lambda item: item.tolist()))
    elif not value.dtype.hasobject:
        yield key, in_numpy_types(value)
    elif any(text.endswith("\0") for text in value.flat):
        raise InvalidArgument(f"The output {key!r} has a string that ends in NUL, which an .npz would drop.")
    else:
        yield key, value.astype(str)


def _check_keys(keys: Iterable[tuple[str, str]]) -> None:
    """Each key, given with its output's name, must lead `numpy.load` to its own array."""
    owners: dict[str, str] = {}
    for key, name in keys:
        # Protobuf gives bytes for a name that is not UTF-8.
        if not isinstance(key, str) or zipfile.ZipInfo(key).filename != key or len(key.encode()) > _LONGEST_NAME:
            raise InvalidArgument(f"An .npz cannot hold the name of the output {name[:200]!r}. Rename it in the model.")
        for spelling in (key, f"{key}.npy"):  # numpy.load takes either
            if (other := owners.setdefault(spelling, name)) != name:
                raise InvalidArgument(
                    f"The outputs {other!r} and {name!r} would both be saved as {spelling!r}. Rename one in the model."
                )


def _write(arrays: Mapping[str, Array], file: BinaryIO) -> None:
    """`np.savez` would take an output named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = _mark(archive)


def _mark(archive: zipfile.ZipFile) -> bytes:
    """It covers the members, so an archive that somebody has added to is no longer ours."""
    members = json.dumps([(member.filename, member.CRC) for member in archive.infolist()])
    return f"opdock run, format {FORMAT_VERSION}, {zlib.crc32(members.encode()):08x}".encode()


def _is_marked(file: BinaryIO) -> bool:
    with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:  # damage raises errors of many kinds
        return archive.comment == _mark(archive)
    return False
