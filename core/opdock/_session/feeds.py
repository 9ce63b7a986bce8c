"""From what people pass for an input to the value that the model takes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock._contract.device import DeviceTensor
from opdock._ir.types import Array, DType, MapType, OptionalType, SequenceType, Shape, TensorType, ValueType, dtype_name
from opdock._session.ort_value import OrtValue, import_tensor, tensor_type
from opdock.errors import InvalidArgument

_PYTHON_DATA = (list, tuple, range, bool, int, float, complex, str, bytes, np.generic)


def convert(value: Any, kind: ValueType | None, subject: str) -> Any:
    """`value` as a run-time value of the type. `subject` starts any error, as in "Input 'x'"."""
    if isinstance(value, OrtValue):
        value = value._contents
    if kind is None:
        return value if isinstance(value, DeviceTensor | np.ndarray | None) else _as_array(value, subject)
    if isinstance(kind, OptionalType):
        return None if value is None else convert(value, kind.element, subject)
    if isinstance(kind, SequenceType):
        return _sequence(value, kind, subject)
    if isinstance(kind, MapType):
        return _map(value, kind, subject)
    return _with_shape(_with_dtype(_tensor(value, kind, subject), kind, subject), kind, subject)


def _sequence(value: Any, kind: SequenceType, subject: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise _mismatch(subject, _a_type(value), kind, "Pass a list.")
    element = TensorType(kind.element.dtype) if isinstance(kind.element, TensorType) else kind.element
    items = [convert(item, element, f"{subject}, at item {index},") for index, item in enumerate(value)]
    # Being read-only is how an output that is one of them is known to need a copy.
    return [np.broadcast_to(item, item.shape) if isinstance(item, np.ndarray) else item for item in items]


def _map(value: Any, kind: MapType, subject: str) -> dict[Any, Any]:
    if isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1) == 1 and len(value) == 1:
        (value,) = value  # as scikit-learn's users pass one row
    if not isinstance(value, Mapping):
        raise _mismatch(subject, _a_type(value), kind, "Pass a dict.")
    keys = convert(list(value), TensorType(kind.key), f"{subject}, in its keys,").tolist()
    subject = f"{subject}, in its values,"
    if isinstance(kind.element, TensorType):
        return dict(zip(keys, convert(list(value.values()), TensorType(kind.element.dtype), subject).tolist()))
    return {key: convert(item, kind.element, subject) for key, item in zip(keys, value.values())}


def _tensor(value: Any, kind: TensorType, subject: str) -> Array | DeviceTensor:
    if isinstance(value, DeviceTensor):
        return value
    if isinstance(value, _PYTHON_DATA):
        return _from_python(value, kind, subject)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return import_tensor(value, subject)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__") or isinstance(value, memoryview):
        return _as_array(value, subject)
    raise _mismatch(subject, _a_type(value), kind, "Pass a NumPy array.")


def _as_array(value: Any, subject: str) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{subject} cannot be read as an array: {error}") from error


def _from_python(value: Any, kind: TensorType, subject: str) -> Array:
    """Lists and scalars take the model's type, if their values survive that."""
    try:
        given = np.asarray(value, object if kind.dtype.hasobject else None)
    except ValueError:
        raise _mismatch(subject, "a ragged list", kind, "Pad its rows to one length.") from None
    if kind.dtype.hasobject:
        if not all(isinstance(item, str | bytes) for item in given.flat):
            raise _mismatch(subject, "not all text, or is ragged", kind, "Pass strings, in rows of one length.")
        return given
    if given.dtype.hasobject and all(isinstance(item, int | float) for item in given.flat):
        with contextlib.suppress(OverflowError):
            given = given.astype(np.float64)  # it has an integer of more than 64 bits
    if given.dtype.kind in "OUSMm" or (given.dtype.kind == "c" and kind.dtype.kind != "c"):
        raise _mismatch(subject, "not made of real numbers", kind, "Pass numbers.")
    with np.errstate(all="ignore"):
        converted = given.astype(kind.dtype)
        if kind.dtype in (np.int64, np.uint64) and given.dtype == np.float64 and (abs(given) >= 2**53).any():
            exact = np.asarray(value, object)  # NumPy made floats of them all, which rounds the large integers
            with contextlib.suppress(OverflowError, ValueError):
                converted = exact.astype(kind.dtype)
            lost = converted.astype(object) != exact
        elif _is_integral(kind.dtype):
            lost = (converted.astype(given.dtype) != given) | ((converted < 0) != (given < 0))
        else:
            lost = np.isfinite(given) & ~np.isfinite(converted)
    if lost.any():
        first = given[lost].flat[0].item()
        fix = "Round it first, if that is what you mean." if first % 1 > 0 else "That is outside its range."
        raise InvalidArgument(f"{subject} holds {first}; the model takes {kind}. {fix}")
    return converted


def _is_integral(dtype: DType) -> bool:
    return "int" in dtype_name(dtype) or dtype.kind == "b"


def _with_dtype(tensor: Array | DeviceTensor, kind: TensorType, subject: str) -> Array | DeviceTensor:
    if isinstance(tensor, np.ndarray):
        if kind.dtype.hasobject and tensor.dtype.kind in "OUST":
            texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in tensor.flat]
            return np.array(texts, object).reshape(tensor.shape)
        if tensor.dtype in (kind.dtype, kind.dtype.newbyteorder()):
            return np.require(tensor, kind.dtype, "A").view(kind.dtype)
    if tensor.dtype == kind.dtype:
        return tensor
    target = "str" if kind.dtype.hasobject else f'"{kind.name}"'
    raise _mismatch(subject, tensor_type(tensor), kind, f"Convert it with .astype({target}).")


def _with_shape(tensor: Array | DeviceTensor, kind: TensorType, subject: str) -> Array | DeviceTensor:
    if kind.shape is None:
        return tensor
    if not kind.shape and tensor.shape == (1,) and isinstance(tensor, np.ndarray):
        return tensor.reshape(())  # onnxruntime lets this pass, and programs rely on it
    if len(tensor.shape) != len(kind.shape):
        fix = f"It must have rank {len(kind.shape)}, not {len(tensor.shape)}."
        if (axis := _missing_axis(tensor.shape, kind.shape)) is not None:
            lacking = f"an axis {axis} of size 1" if axis else "the batch axis"
            fix += f" If it lacks {lacking}, add one with [{':, ' * axis}None]."
        raise _mismatch(subject, tensor_type(tensor), kind, fix)
    for axis, (size, wanted) in enumerate(zip(tensor.shape, kind.shape)):
        if size != wanted and isinstance(wanted, int):
            raise _mismatch(subject, tensor_type(tensor), kind, f"Axis {axis} must have size {wanted}, not {size}.")
    return tensor


def _missing_axis(shape: Sequence[int], declared: Shape) -> int | None:
    """The first place where a new axis of size 1 makes the shape fit."""
    for axis in range(len(declared) if len(shape) + 1 == len(declared) else 0):
        sizes = [*shape[:axis], 1, *shape[axis:]]
        if all(size == wanted for size, wanted in zip(sizes, declared) if isinstance(wanted, int)):
            return axis
    return None


def _a_type(value: Any) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def _mismatch(subject: str, given: object, kind: ValueType, fix: str) -> InvalidArgument:
    return InvalidArgument(f"{subject} is {given}; the model takes {kind}. {fix}")
