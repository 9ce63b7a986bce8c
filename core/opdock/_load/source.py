"""A session's own model, from which it makes each plan."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from opdock._interrupts import uninterrupted
from opdock._ir.types import Array
from opdock._load.external import ExternalData, Place
from opdock._load.files import Contents, OpenFile, Origin, Recalled, open_file
from opdock._load.formats import HEAD_SIZE, LARGEST_MODEL, describe_non_model
from opdock._load.private_copy import PrivateCopy, drop_pages, mapping_of
from opdock.errors import Fail, InvalidProtobuf

if TYPE_CHECKING:  # a source that comes from the cache needs no onnx until it is parsed
    import onnx

    from opdock._load.outline import Part

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"


class Source:
    """A model as it is now, and its external data as it is at the first load, whatever then happens to either.

    External data is looked for among `files`, then in `folder`, or without one in the model's own.
    With `lasting`, the caller vouches that the model's bytes never change, and they are not copied.
    """

    def __init__(
        self,
        model: ModelLike,
        folder: str | None = None,
        files: Mapping[str, Array] | None = None,
        *,
        lasting: bool = False,
    ) -> None:
        self._subject = "The model's data"
        self._file: OpenFile | None = None
        self._took_external_data = False
        self._dimensions: Sequence[Sequence[str]] = ()
        try:
            if isinstance(model, str | os.PathLike):
                path = Path(os.fsdecode(model)).absolute()
                self._subject = f"The file {path}"
                with open_file(path, "The model") as self._file:
                    self.external = ExternalData(folders_of(path, folder), files)
                    self._take_file(self._file)
            else:
                self.external = ExternalData(folders_of(None, folder), files)
                self._take_memory(Origin(in_memory(model)), lasting)
        except MemoryError as error:
            raise Fail(f"There is not enough memory to read the model. {error}".strip()) from error

    @classmethod
    def of_parts(cls, model: Any, external_data: Mapping[Place, Any], *, lasting: bool = False) -> Source:
        """From the bytes of `serialized` and of `external.taken`. `lasting` holds for them all."""
        source = cls(memoryview(model), lasting=lasting)
        for place, data in external_data.items():
            source.external.taken[place] = Contents(data if lasting else Origin(data).copy(0, place.length))
        return source

    @classmethod
    def restored(cls, record: Mapping[str, Any], folders: Sequence[Path]) -> Source:
        source = cls.__new__(cls)
        source._subject, source._file, source._took_external_data = "The model's data", None, True
        source._head, source._size, source._dimensions = record["head"], record["size"], record["dimensions"]
        source._replacements, source.external = dict(record["replacements"]), ExternalData(folders)
        kept, taken = source.external.model_parts, source.external.taken
        kept.update((start, Contents(data)) for start, data in record["parts"])
        taken.update((Place(*place), Contents(data)) for place, data in record["taken"])
        source.external.mappings.update(map(mapping_of, [*kept.values(), *taken.values()]))
        return source

    @property
    def size(self) -> int:
        """The bytes of the model and of the external data that it has taken."""
        return self._size + sum(place.length for place in self.external.taken)

    def record(self) -> dict[str, Any]:
        """All of it as plain data, once the external data has been taken."""
        if Recalled in map(type, [*self.external.model_parts.values(), *self.external.taken.values()]):
            raise Fail("There was no room for a copy of the model.")
        return {
            "head": self._head,
            "size": self._size,
            "dimensions": self.dimensions(),
            "replacements": list(self._replacements.items()),
            "parts": [(start, part.array()) for start, part in self.external.model_parts.items()],
            "taken": [(place, part.array()) for place, part in sorted(self.external.taken.items())],
        }

    def serialized(self) -> bytes:
        """The model's file."""
        return self._joined({})

    def outline(self) -> onnx.ModelProto:
        """The model without the bytes of its large tensors, which `read_tensor` finds in `external`."""
        with uninterrupted():
            from opdock._load.outline import parsed

        proto = parsed(self._joined(self._replacements), self._subject, describe_non_model(self._head, self._size))
        dims = [dim for info in proto.graph.input for dim in info.type.tensor_type.shape.dim]
        self._dimensions = sorted({dim.dim_param for dim in dims}), sorted({dim.denotation.lower() for dim in dims})
        return proto

    def dimensions(self) -> Sequence[Sequence[str]]:
        """The names of the inputs' dimensions, and their denotations."""
        if not self._dimensions:
            self.outline()
        return self._dimensions

    def take_external_data(self, outline: onnx.ModelProto, replaced: Collection[str] = ()) -> None:
        """Keep all that the model reads, but for the `replaced` initializers. Only the first call does anything."""
        if not self._took_external_data:
            with uninterrupted():
                from opdock._load.tensors import external_places

            self.external.take(external_places(outline, replaced), self._file)
            self._took_external_data = True

    def _take_file(self, model: OpenFile) -> None:
        parts, kept = self._split(model), self.external.model_parts
        with contextlib.closing(PrivateCopy([end - start for start, end, _ in parts])) as copy:
            for start, end, replacement in parts:
                kept[start] = copy.take(model, start, end - start, is_weight=replacement is not None)
        self.external.mappings.update(map(mapping_of, kept.values()))

    def _take_memory(self, model: Origin, lasting: bool) -> None:
        for start, end, _ in self._split(model):
            self.external.model_parts[start] = Contents((model.read if lasting else model.copy)(start, end - start))

    def _split(self, model: Origin) -> list[Part]:
        self._head, self._size = bytes(model.read(0, min(HEAD_SIZE, model.size))), model.size
        if model.size > LARGEST_MODEL:
            raise InvalidProtobuf(f"{self._subject} is {describe_non_model(self._head, self._size)}.")
        with uninterrupted():
            from opdock._load.outline import split

        parts = split(model)
        self._replacements = {part.start: part.replacement for part in parts if part.replacement is not None}
        return parts

    def _joined(self, replacements: Mapping[int, bytes]) -> bytes:
        data = b"".join([replacements.get(at) or part.array().data for at, part in self.external.model_parts.items()])
        drop_pages(self.external.mappings)
        return data


def in_memory(model: object) -> bytes | bytearray | memoryview:
    if isinstance(model, bytes | bytearray | memoryview):
        return model if memoryview(model).c_contiguous and len(model) else bytes(model)
    with uninterrupted():
        from opdock._load.outline import serialized

    return serialized(model)


def folders_of(path: Path | None, folder: str | None) -> list[Path]:
    """Where external data is looked for."""
    return [Path(folder)] if folder else [path.parent, Path(os.path.realpath(path)).parent] if path else []
