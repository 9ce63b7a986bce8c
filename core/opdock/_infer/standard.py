"""onnx's own inference, one node at a time."""

import contextlib
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from opdock._ir.catalog import StandardSchema
from opdock._ir.graph import Node, Value
from opdock._ir.types import (
    Array,
    TensorType,
    ValueType,
    dtype_from_onnx,
    type_from_proto,
    type_to_proto,
    without_shape,
)
from opdock._load.writer import Writer
from opdock.errors import InvalidGraph

_LARGEST_ARGUMENT = 64
"""Constants with more elements than this are weights, whose contents do not decide a shape."""

_Types = Sequence[ValueType | None]


def infer_standard(node: Node, schema: StandardSchema, known: dict[Hashable, _Types]) -> _Types:
    """The outputs' types. `known` remembers them, since models repeat their layers."""
    if node.op_type == "Cast" and node.version < 6:  # onnx has no inference for a type that is given by name
        return [TensorType(dtype_from_onnx(_type_code(node)), node.operands[0].shape)]
    if node.op_type == "SplitToSequence" and not node.attributes["keepdims"] and (split := node.input(1)):
        # A scalar split of 1 drops the axis, as no split does, which onnx does not know.
        if split.const is None and split.rank != 1:
            return [kind and without_shape(kind) for kind in _ask_onnx(node, schema)]
        if split.const is not None and split.const.tolist() == 1:
            node = replace(node, inputs=node.inputs[:1])
    if any(isinstance(item, np.ndarray) for item in node.attributes.values()):
        return _ask_onnx(node, schema)
    key = (
        schema,
        tuple(node.attributes.items()),
        tuple(value and (value.type, _fingerprint(_argument(value))) for value in node.inputs),
        tuple(value is None for value in node.outputs),
    )
    if key not in known:
        known[key] = _ask_onnx(node, schema)
    return known[key]


def _type_code(cast: Node) -> int:
    name = str(cast.attributes["to"])
    if name.upper() not in onnx.TensorProto.DataType.keys():  # noqa: SIM118 (it is not a mapping)
        raise InvalidGraph(f"The {cast} casts to {name!r}, which is not an ONNX element type.")
    return onnx.TensorProto.DataType.Value(name.upper())


def _argument(value: Value) -> Array | None:
    const = value.const
    return const if const is not None and const.size <= _LARGEST_ARGUMENT and const.dtype.kind in "iuf" else None


def _fingerprint(array: Array | None) -> bytes | None:
    return None if array is None else array.tobytes()


def _ask_onnx(node: Node, schema: StandardSchema) -> _Types:
    # Positional names keep the model's own text out of onnx's C++.
    inputs = [value and replace(value, name=f"x{index}") for index, value in enumerate(node.inputs)]
    outputs = [value and Value(f"y{index}") for index, value in enumerate(node.outputs)]
    proto = Writer().node(replace(node, inputs=inputs, outputs=outputs, name=""))
    given = [value for value in inputs if value is not None]
    for shaped in (True, False):  # when the shapes are at fault, the element types can still be had
        types = {
            value.name: type_to_proto(value.type if shaped else without_shape(value.type))
            if value.type
            else onnx.TypeProto()
            for value in given
        }
        arguments = {value.name: _argument(value) for value in given if shaped}
        data = {name: onnx.numpy_helper.from_array(array) for name, array in arguments.items() if array is not None}
        with contextlib.suppress(Exception):
            inferred = onnx.shape_inference.infer_node_outputs(schema.source, proto, types, data)
            results = [
                type_from_proto(inferred[value.name]) if value and value.name in inferred else None for value in outputs
            ]
            is_static = all(isinstance(dim, int) for value in given for dim in value.shape or ())
            return results if is_static else list(map(_without_zeros, results))
    return ()


def _without_zeros(kind: ValueType | None) -> ValueType | None:
    """Some of onnx's rules, such as Attention's, calculate with an unknown size as if it were 0."""
    if isinstance(kind, TensorType) and kind.shape:
        return TensorType(kind.dtype, tuple(dim or None for dim in kind.shape))
    return kind
