"""Attributes, from their protobuf form to plain Python values."""

from collections.abc import Callable
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto

from opdock._ir.types import Array, type_from_proto
from opdock.errors import InvalidGraph

TensorReader = Callable[[onnx.TensorProto | onnx.SparseTensorProto], Array]


def attribute_from_proto(proto: AttributeProto, read_tensor: TensorReader | None = None) -> Any:
    """The value of any attribute but a graph. Lists become tuples."""
    match proto.type:
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.STRING:
            return _text(proto.s)
        case AttributeProto.INTS:
            return tuple(proto.ints)
        case AttributeProto.FLOATS:
            return tuple(proto.floats)
        case AttributeProto.STRINGS:
            return tuple(map(cache(_text), proto.strings))  # a forest repeats a few words a million times
        case AttributeProto.TYPE_PROTO:
            return type_from_proto(proto.tp)
        case AttributeProto.TENSOR if read_tensor:
            return read_tensor(proto.t)
        case AttributeProto.SPARSE_TENSOR if read_tensor:
            return read_tensor(proto.sparse_tensor)
        case AttributeProto.TENSORS if read_tensor:
            return tuple(map(read_tensor, proto.tensors))
    raise InvalidGraph(f"Attribute {proto.name!r} has a type that opdock cannot read ({proto.type}).")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
