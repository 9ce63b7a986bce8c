"""A model's outline: its file, with a reference in place of each large tensor's bytes.

Protobuf would copy those bytes twice in every load. Finding them takes only the lengths of the file's fields.
"""

from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError, EncodeError

from opdock._load.files import Origin
from opdock._load.private_copy import SMALLEST_SHARED
from opdock.errors import InvalidArgument, InvalidGraph, InvalidProtobuf

_REFERENCE = "opdock.position"
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"].full_name
_MOST_PLAIN_FIELDS = 100
"""A message with more holds a long list, such as a forest's thresholds, and is not worth searching."""
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LONGEST_HEADER = 20
_DEEPEST = 100
"""Protobuf refuses more."""


class Part(NamedTuple):
    start: int
    end: int
    replacement: bytes | None = None
    """What stands for these bytes in the outline, if they are not in it."""


def split(model: Origin) -> list[Part]:
    """The whole file, in order."""
    edits: list[Part] = []
    try:
        _shorten(model, 0, model.size, onnx.ModelProto.DESCRIPTOR, edits, 0)
    except DecodeError:
        edits.clear()  # protobuf gets it whole, and has the last word
    parts, position = [], 0
    for edit in sorted(edits):
        parts += [Part(position, edit.start)] * (position < edit.start) + [edit]
        position = edit.end
    return parts + [Part(position, model.size)] * (position < model.size)


def parsed(data: bytes, subject: str, otherwise: str) -> onnx.ModelProto:
    """`otherwise` says what the data is, if it is no model."""
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InvalidGraph(f"{subject} nests its subgraphs or types too deeply for protobuf.") from None
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise InvalidProtobuf(f"{subject} is {otherwise}.")
    # The imports follow the graph, so a file that is cut between them still parses.
    if proto.ir_version >= 3 and not proto.opset_import:
        raise InvalidProtobuf(f"{subject} is truncated, or imports no opset.")
    return proto


def serialized(model: object) -> bytes:
    if not isinstance(model, onnx.ModelProto):
        raise InvalidArgument(f"The model must be a path, bytes or a ModelProto, not {type(model).__name__}.")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InvalidProtobuf(
            f"The ModelProto cannot be serialised: {error}. If it is over 2 GB, save it with external data."
        ) from None


def position_of(tensor: onnx.TensorProto) -> int | None:
    """For a tensor of an outline, the start of the part that has its bytes, if they were left out."""
    positions = [int(entry.value) for entry in tensor.external_data if entry.key == _REFERENCE]
    return positions[-1] if positions and not tensor.raw_data else None


def _shorten(model: Origin, position: int, end: int, message: Any, edits: list[Part], depth: int) -> int:
    """Add the edits within one message, and return how many bytes they save."""
    saved = plain_fields = 0
    while position < end and plain_fields < _MOST_PLAIN_FIELDS:
        header = model.read(position, min(_LONGEST_HEADER, end - position))
        tag, tag_size = _read_varint(header, 0)
        field = message.fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
        plain_fields += tag & 7 != _DELIMITED or field is None or field.message_type is None
        if tag & 7 in _FIXED_SIZES:
            position += tag_size + _FIXED_SIZES[tag & 7]
            continue
        length, header_size = _read_varint(header, tag_size)
        prefix, start = position + tag_size, position + header_size
        position = start if tag & 7 == _VARINT else start + length
        if tag & 7 not in (_VARINT, _DELIMITED) or position > end or not tag >> 3:
            raise DecodeError
        if position - start < SMALLEST_SHARED or field is None:
            continue
        if field.full_name == _RAW_DATA:
            entry = onnx.StringStringEntryProto(key=_REFERENCE, value=str(start))
            reference = onnx.TensorProto(external_data=[entry]).SerializeToString()
            edits.append(Part(start, position, reference))
            inner, new_prefix = length - len(reference), _varint(0)
        elif field.message_type is not None and depth < _DEEPEST:
            inner = _shorten(model, start, position, field.message_type, edits, depth + 1)
            new_prefix = _varint(length - inner)
        else:
            continue
        if inner:
            edits.append(Part(prefix, start, new_prefix))
            saved += inner + start - prefix - len(new_prefix)
    return saved


def _read_varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start:]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
