"""Where a model comes from. A session opens its source again for each plan."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from opdock.errors import InvalidProtobuf, NoSuchFile

ModelLike = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


class Source:
    """A model's file, or a private copy of its bytes."""

    def __init__(self, model: ModelLike) -> None:
        self.path: Path | None = None
        self._data = b""
        if isinstance(model, onnx.ModelProto):
            self._data = model.SerializeToString()
        elif isinstance(model, bytes | bytearray | memoryview):
            self._data = bytes(model)
        else:
            self.path = Path(model).absolute()

    @property
    def folder(self) -> Path | None:
        """Where external data is looked for."""
        return self.path and self.path.parent

    def read(self) -> onnx.ModelProto:
        try:
            return onnx.ModelProto.FromString(self.path.read_bytes() if self.path else self._data)
        except FileNotFoundError:
            raise NoSuchFile(f"There is no file {str(self.path)!r}.") from None
        except DecodeError as error:
            raise InvalidProtobuf(f"{self.path or 'The data'} is not an ONNX model: {error}.") from None
