"""Plain data as a file: a seal, a line that names the blobs with its arrays, and JSON. Reading it runs no code."""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opdock._cache.blobs import Blob, Blobs
from opdock._cache.folder import SEAL_SIZE, sealed, unsealed, write_whole
from opdock._ir.types import Array, dtype_from_name, dtype_name

_TAG = "\0"
"""The key of an object that stands for something which JSON lacks."""
_LONGEST_INLINE = 1 << 20
_Opened = Mapping[str, tuple[Blob, Array]]


class Section:
    """A part of a record that is parsed only if it is asked for, and encoded once however often it is saved."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.text: str | None = None
        self.blobs: list[Blob] = []
        self.opened: _Opened = {}

    def data(self) -> Any:
        """Of one that was read."""
        return _decode(self.text or "null", [blob.name for blob in self.blobs], self.opened)


def write_record(path: Path, record: Any, blobs: Blobs) -> None:
    """It may hold None, numbers, text, bytes, arrays, dtypes, sections, lists, tuples, and dicts with text as keys."""
    blobs.forget_lost()
    new, used, sections = Blob(), dict[Blob, int](), list[tuple[Section, str, list[Blob]]]()

    def encode(data: Any, own: dict[Blob, int]) -> str:
        """A reference is a position in `own`, so that the text of a section is the same in any record."""

        def stand_in(item: Any) -> Any:
            if isinstance(item, Section):
                text, inner = item.text, item.blobs
                if text is None:
                    text, inner = encode(item._data, found := dict[Blob, int]()), list(found)
                    sections.append((item, text, inner))
                return {_TAG: ["section", text, [own.setdefault(blob, len(own)) for blob in inner]]}
            if isinstance(item, bytes) and len(item) > _LONGEST_INLINE:
                return {_TAG: ["long bytes", np.frombuffer(item, np.uint8)]}
            if isinstance(item, np.ndarray) and item.size and item.dtype.kind not in "OUST":
                blob, *place = blobs.place(item, new)
                return {_TAG: ["array", _name(item.dtype), item.shape, own.setdefault(blob, len(own)), *place]}
            return _stand_in(item)

        return json.dumps(data, default=stand_in, separators=(",", ":"))

    text = encode(record, used)
    if new in used:
        blobs.write(new)
    for section, own_text, own_blobs in sections:
        section.text, section.blobs, section._data = own_text, own_blobs, None
    names = [blob.name for blob in used]
    if not all((path.parent / name).exists() for name in names):
        raise FileNotFoundError("its weights have been pruned")
    write_whole(path, sealed(_label(path), f"{' '.join(names)}\n{text}".encode()))


def check_plain(data: Any) -> None:
    """Raise what `write_record` would."""
    json.dumps(data, default=lambda item: None if isinstance(item, bytes | np.ndarray | Section) else _stand_in(item))


def read_record(path: Path, blobs: Blobs) -> Any:
    """Tuples come back as lists, and arrays are read-only."""
    names, _, text = unsealed(_label(path), path.read_bytes()).decode().partition("\n")
    return _decode(text, names.split(), {name: blobs.open(name) for name in names.split()})


def blob_names(path: Path) -> list[str]:
    with path.open("rb") as file:
        file.seek(SEAL_SIZE)
        return file.readline().decode(errors="replace").split()


def _label(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _name(dtype: Any) -> str:
    if dtype.names or not dtype.isnative:
        raise TypeError(f"the element type {dtype} cannot be saved")
    return dtype_name(dtype)


def _stand_in(item: Any) -> Any:
    if isinstance(item, bytes):
        return {_TAG: ["bytes", b2a_base64(item, newline=False).decode()]}
    if isinstance(item, np.ndarray):
        return {_TAG: ["elements", _name(item.dtype), item.shape, item.ravel().tolist()]}
    if isinstance(item, np.dtype):
        return {_TAG: ["dtype", _name(item)]}
    if isinstance(item, np.generic):
        return item.item()
    raise TypeError(f"a {type(item).__name__} is not plain data")


def _decode(text: str, names: list[str], opened: _Opened) -> Any:
    def original(item: dict[str, Any]) -> Any:
        match item.get(_TAG):
            case None:
                return item
            case ["array", name, shape, blob, offset, strides]:
                dtype, (found, mapping) = dtype_from_name(name), opened[names[blob]]
                reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
                before = -sum(reach for reach in reaches if reach < 0)
                memory, start = found.view(offset - before, sum(map(abs, reaches)) + dtype.itemsize, mapping)
                return np.ndarray(shape, dtype, memory, start + before, strides)
            case ["bytes", data]:
                return a2b_base64(data)
            case ["long bytes", array]:
                return array.tobytes()
            case ["dtype", name]:
                return dtype_from_name(name)
            case ["elements", name, shape, elements]:
                array = np.array(elements, dtype_from_name(name)).reshape(shape)
                array.flags.writeable = False
                return array
            case ["section", inner, positions]:
                section = Section(None)
                section.text, section.blobs, section.opened = inner, [opened[names[at]][0] for at in positions], opened
                return section
        raise ValueError("it is not a record")

    return json.loads(text, object_hook=original)
