"""A session's own model, from which it makes each plan."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError

from opdock._ir.types import Array
from opdock._load.external import ExternalData, Place
from opdock._load.files import Contents, OpenFile, Origin, open_file
from opdock._load.formats import HEAD_SIZE, LARGEST_MODEL, describe_non_model
from opdock._load.outline import Part, split
from opdock._load.private_copy import PrivateCopy, drop_pages, mapping_of
from opdock._load.tensors import external_places
from opdock.errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf

ModelLike = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


class Source:
    """A model as it is now, and its external data as it is at the first load, whatever then happens to either.

    External data is looked for among `files`, then in the model's folder, or in `folder` if it has no path.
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
        try:
            if isinstance(model, str | os.PathLike):
                path = Path(os.fsdecode(model)).absolute()
                self._subject = f"The file {path}"
                with open_file(path, "The model") as self._file:
                    self.external = ExternalData([path.parent, Path(os.path.realpath(path)).parent], files)
                    self._take_file(self._file)
            else:
                self.external = ExternalData([Path(folder)] if folder else [], files)
                self._take_memory(Origin(_in_memory(model)), lasting)
        except MemoryError as error:
            raise Fail(f"There is not enough memory to read the model. {error}".strip()) from error

    @classmethod
    def of_parts(cls, model: Any, external_data: Mapping[Place, Any], *, lasting: bool = False) -> Source:
        """From the bytes of `serialized` and of `external.taken`. `lasting` holds for them all."""
        source = cls(memoryview(model), lasting=lasting)
        for place, data in external_data.items():
            source.external.taken[place] = Contents(data if lasting else Origin(data).copy(0, place.length))
        return source

    def serialized(self) -> bytes:
        """The model's file."""
        return self._joined({})

    def outline(self) -> onnx.ModelProto:
        """The model without the bytes of its large tensors, which `read_tensor` finds in `external`."""
        return self._parsed(self._joined(self._replacements))

    def take_external_data(self, outline: onnx.ModelProto, replaced: Collection[str] = ()) -> None:
        """Keep all that the model reads, but for the `replaced` initializers. Only the first call does anything."""
        if not self._took_external_data:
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
        parts = split(model)
        self._replacements = {part.start: part.replacement for part in parts if part.replacement is not None}
        return parts

    def _joined(self, replacements: Mapping[int, bytes]) -> bytes:
        data = b"".join([replacements.get(at) or part.array().data for at, part in self.external.model_parts.items()])
        drop_pages(self.external.mappings)
        return data

    def _parsed(self, data: bytes) -> onnx.ModelProto:
        try:
            proto = onnx.ModelProto.FromString(data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise InvalidGraph(f"{self._subject} nests its subgraphs or types too deeply for protobuf.") from None
            proto = onnx.ModelProto()
        if not proto.HasField("graph"):
            raise InvalidProtobuf(f"{self._subject} is {describe_non_model(self._head, self._size)}.")
        # The imports follow the graph, so a file that is cut between them still parses.
        if proto.ir_version >= 3 and not proto.opset_import:
            raise InvalidProtobuf(f"{self._subject} is truncated, or imports no opset.")
        return proto


def _in_memory(model: object) -> bytes | bytearray | memoryview:
    if isinstance(model, bytes | bytearray | memoryview):
        return model if memoryview(model).c_contiguous and len(model) else bytes(model)
    if not isinstance(model, onnx.ModelProto):
        raise InvalidArgument(f"The model must be a path, bytes or a ModelProto, not {type(model).__name__}.")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InvalidProtobuf(
            f"The ModelProto cannot be serialised: {error}. If it is over 2 GB, save it with external data."
        ) from None
