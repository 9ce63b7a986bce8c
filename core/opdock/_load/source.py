"""Where a model comes from. A session opens its source again for each plan."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError

from opdock._load.external import ExternalData
from opdock._load.files import Contents, open_contents
from opdock._load.formats import LARGEST_MODEL, describe_non_model
from opdock.errors import InvalidArgument, InvalidGraph, InvalidProtobuf

ModelLike = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


class Source:
    """A model and its external data, as they were when first read. A pickle of it holds all their bytes.

    External data is looked for among `files`, then in the model's folder, or in `folder` if it has no path.
    """

    def __init__(
        self, model: ModelLike | None, folder: str | None = None, files: Mapping[str, bytes] | None = None
    ) -> None:
        folders = [Path(folder)] if folder else []
        self._subject = "The model's data"
        if isinstance(model, onnx.ModelProto):
            self._model = Contents(_serialized(model))
        elif isinstance(model, bytes | bytearray | memoryview):
            self._model = Contents(bytes(model))
        elif isinstance(model, str | os.PathLike):
            path = Path(model).absolute()
            # Windows cannot delete a file that is mapped.
            self._model = open_contents(path, "The model", may_map=os.name != "nt")
            # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
            folders = [path.parent, path.resolve().parent]
            self._subject = f"The file {path}"
        else:
            raise InvalidArgument(f"The model must be a path, bytes or a ModelProto, not {type(model).__name__}.")
        self.external = ExternalData(folders, files)

    def read(self) -> onnx.ModelProto:
        try:
            proto = onnx.ModelProto.FromString(self._model.read() if len(self._model) <= LARGEST_MODEL else b"")
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise InvalidGraph(f"{self._subject} nests its subgraphs or types too deeply for protobuf.") from None
            proto = onnx.ModelProto()
        # The imports follow the graph, so a file that is cut between them still parses.
        if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
            problem = "truncated, or imports no opset" if proto.HasField("graph") else describe_non_model(self._model)
            raise InvalidProtobuf(f"{self._subject} is {problem}.")
        return proto

    def __deepcopy__(self, memo: Any) -> Source:
        return self


def _serialized(model: onnx.ModelProto) -> bytes:
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InvalidProtobuf(
            f"The ModelProto cannot be serialised: {error}. If it is over 2 GB, save it with external data."
        ) from None
