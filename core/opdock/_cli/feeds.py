"""A run's inputs: those that the command line names, and seeded ones for the rest."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opdock._cli.input_files import read_inputs
from opdock._ir.types import Array, Dim, TensorType, dtype_from_onnx, dtype_name
from opdock._session.session import InferenceSession
from opdock.errors import InvalidArgument

_FREE_LENGTH, _FREE_IMAGE_SIDE = 16, 224
_MOST_GENERATED = 1 << 28


def gather_feeds(session: InferenceSession, given: Sequence[str], seed: int) -> tuple[dict[str, Any], list[str]]:
    """All feeds, and the names of the generated ones. Each of `given` is NAME=FILE, or a FILE that names its own."""
    required = {item.name: _tensor_type(item.type, item.shape) for item in session.get_inputs()}
    known = {item.name: _tensor_type(item.type, item.shape) for item in session.get_overridable_initializers()}
    feeds: dict[str, Any] = {}
    for argument in given:
        name, path = _split(argument, {**required, **known})
        for name_read, value in read_inputs(path, name, required, known).items():
            if name_read in feeds:
                raise InvalidArgument(f"The input {name_read!r} is given twice.")
            feeds[name_read] = value
    sizes = {
        dim: size
        for name, kind in required.items()
        if kind and isinstance(feeds.get(name), np.ndarray)
        for dim, size in zip(kind.shape or (), feeds[name].shape)
        if isinstance(dim, str)
    }
    optional = {item.name for item in session.get_inputs() if item.type.startswith("optional")}
    missing = [name for name in required if name not in feeds and name not in optional]
    random = np.random.default_rng(seed)
    return {**feeds, **{name: _generate(name, required[name], sizes, random) for name in missing}}, missing


def _tensor_type(type_name: str, shape: Sequence[Dim] | None) -> TensorType | None:
    """The type of a tensor from onnxruntime's description of it, in which a scalar and an unknown rank look alike."""
    match = re.fullmatch(r"(?:optional\()?tensor\((\w+)\)+", type_name)
    if match is None:
        return None
    return TensorType(dtype_from_onnx(onnx.TensorProto.DataType.Value(match[1].upper())), tuple(shape or ()))


def _split(argument: str, inputs: Mapping[str, object]) -> tuple[str | None, Path]:
    # Both a name and a path may hold "=".
    for name in sorted(inputs, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument.removeprefix(f"{name}=")).expanduser()
    if "=" in argument and not Path(argument).exists():
        names = ", ".join(map(repr, inputs)) or "none"
        raise InvalidArgument(f"The model has no input {argument.partition('=')[0]!r}. Its inputs are {names}.")
    return None, Path(argument)


def _generate(name: str, kind: TensorType | None, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
    if kind is None:
        raise InvalidArgument(f"The input {name!r} is not a tensor and cannot be generated. Give it with --input.")
    dims = kind.shape or ()
    shape = [
        dim if isinstance(dim, int) else sizes.get(dim or "", _free_size(axis, len(dims)))
        for axis, dim in enumerate(dims)
    ]
    if np.prod(shape, dtype=float) > _MOST_GENERATED:
        raise InvalidArgument(f"The input {name!r} is too large to generate: {kind}.")
    if kind.dtype.hasobject:
        return random.choice(["alpha", "beta", "gamma"], shape).astype(object)
    if "float" in dtype_name(kind.dtype) or kind.dtype.kind == "c":
        return np.asarray(random.standard_normal(shape, np.float32)).astype(kind.dtype)
    # 0 and 1 are valid as nearly any index, token or mask.
    return np.asarray(random.integers(0, 256 if kind.dtype == np.uint8 else 2, shape)).astype(kind.dtype)


def _free_size(axis: int, rank: int) -> int:
    return 1 if axis == 0 else _FREE_IMAGE_SIDE if rank == 4 else _FREE_LENGTH
