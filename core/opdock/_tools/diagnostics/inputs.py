"""Generating the inputs that a user leaves out."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from opdock._ir.types import Array, OptionalType, TensorType, is_float, type_from_proto
from opdock._load.tensors import stored_tensors
from opdock._session.feeds import convert
from opdock._session.request import check_names
from opdock._tools.diagnostics.sizes import fits
from opdock._tools.diagnostics.subject import check_count
from opdock.errors import InvalidArgument, InvalidGraph

log = logging.getLogger("opdock")

Sizes = Mapping[str, int | Sequence[int]]
"""A size for each dimension that is named, or a whole shape for each input that is."""

_FREE_LENGTH, _FREE_IMAGE_SIDE, _IMAGE_CHANNELS, _SAMPLE_RATE = 16, 224, 3, 16_000
_MOST_GENERATED, _MOST_AXES = 1 << 28, 32
_KEEPING_ELEMENTS = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


class ModelInputs:
    """What a model's file says of its inputs. A type is None for a sequence or a map."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        stored = stored_tensors(graph)
        self.declared = declared = {info.name: type_from_proto(info.type) for info in graph.input}
        if undecoded := [name for name in declared if not isinstance(name, str)]:
            raise InvalidGraph(f"The name of the input {undecoded[0]!r} is not UTF-8.")
        self._optional = {name for name, kind in declared.items() if isinstance(kind, OptionalType)}
        inner = {name: kind.element if isinstance(kind, OptionalType) else kind for name, kind in declared.items()}
        types = {name: kind if isinstance(kind, TensorType) else None for name, kind in inner.items()}
        self.required = {name: kind for name, kind in types.items() if name not in stored}
        self.overridable = {name: kind for name, kind in types.items() if name in stored}
        self._table_rows = _table_rows(graph, list(self.required))

    def missing(self, feeds: Mapping[str, Any]) -> list[str]:
        """The inputs that a run needs, and that the feeds lack."""
        return [name for name in self.required if name not in feeds and name not in self._optional]

    def shapes(self, feeds: Mapping[str, Any], sizes: Sizes | None) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor input: as it is fed, as `sizes` has it, or else a likely one."""
        dims = {name: kind.shape or () for name, kind in self.required.items() if kind}
        named, shapes = self._sorted({} if sizes is None else sizes)
        fed = {
            name: convert(feeds[name], self.required[name], f"Input {name!r}")
            for name in dims
            if feeds.get(name) is not None
        }
        for name, tensor in fed.items():
            fed_shape = tuple(tensor.shape)
            if shapes.get(name, fed_shape) != fed_shape or any(
                named.get(dim, size) != size for dim, size in zip(dims[name], fed_shape) if isinstance(dim, str)
            ):
                given = TensorType(tensor.dtype, fed_shape)
                raise InvalidArgument(f"The input {name!r} is given as {given}, which contradicts the sizes {sizes}.")
            shapes[name] = fed_shape
        for name, shape in shapes.items():
            named = {**{dim: size for dim, size in zip(dims[name], shape) if isinstance(dim, str)}, **named}
        for name in sorted((name for name in dims if name not in shapes), key=_is_mask):
            sizes_found = []
            for axis, dim in enumerate(dims[name]):
                size = dim if isinstance(dim, int) else named.get(dim or "", self._free_size(name, axis, shapes))
                named.update({dim: size} if isinstance(dim, str) else {})
                sizes_found.append(size)
            shapes[name] = tuple(sizes_found)
        return {name: shapes[name] for name in dims}

    def complete(self, given: Mapping[str, Any] | None, sizes: Sizes | None, seed: int) -> dict[str, Any]:
        """The given feeds, and generated ones for the other inputs."""
        if not isinstance(given, Mapping | None):
            raise InvalidArgument(f"The feeds must be a dict from input names to values, not {type(given).__name__}.")
        feeds = dict(given or {})
        check_names(feeds, self.declared, "input", self.required)
        check_count("seed", int(seed) if isinstance(seed, np.integer) else seed, 0)
        shapes, random = self.shapes(feeds, sizes), np.random.default_rng(seed)
        for name in self.missing(feeds):
            if (kind := self.required[name]) is None:
                raise InvalidArgument(
                    f"The input {name!r} is not a tensor and cannot be generated, so it must be given."
                )
            if math.prod(filter(None, shapes[name])) > _MOST_GENERATED or len(shapes[name]) > _MOST_AXES:
                raise InvalidArgument(
                    f"The input {name!r} is too large to generate: {TensorType(kind.dtype, shapes[name])}."
                )
            feeds[name] = self.generated(name, kind, shapes, random)
        return feeds

    def generated(
        self, name: str, kind: TensorType, shapes: Mapping[str, tuple[int, ...]], random: np.random.Generator
    ) -> Array:
        elements = self._elements(name, kind, shapes, random)
        return np.array(np.broadcast_to(elements, shapes[name]), kind.dtype, order="C")

    def for_tool(self, given: Mapping[str, Any] | None, sizes: Sizes | None, seed: int) -> dict[str, Any]:
        """As `complete`. A caller who gave only some inputs may have forgotten the others, and is told."""
        feeds = self.complete(given, sizes, seed)
        if given and (missing := self.missing(given)):
            log.warning("The feeds lack %s, so generated values are used.", ", ".join(map(repr, missing)))
        return feeds

    def _sorted(self, sizes: Sizes) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
        """The sizes of dimensions, and the shapes of inputs."""
        if not isinstance(sizes, Mapping):
            raise InvalidArgument(f"sizes must be a dict from names to sizes, not {type(sizes).__name__}.")
        tensors = {name: kind for name, kind in self.required.items() if kind}
        named, shapes = {}, {}
        for name, size in sizes.items():
            numbers = tuple(size) if isinstance(size, Sequence) else (size,)
            if not all(isinstance(number, int | np.integer) and 0 <= number < 2**63 for number in numbers):
                raise InvalidArgument(f"The size of {name!r} cannot be {size!r}.")
            if len(numbers) == 1 and any(name in (kind.shape or ()) for kind in tensors.values()):
                named[name] = int(numbers[0])
            elif name not in tensors:
                inputs = ", ".join(f"{each!r} {kind}" for each, kind in list(tensors.items())[:8]) or "none"
                wanted = "dimension or input" if len(numbers) == 1 else "input"
                raise InvalidArgument(f"The model has no {wanted} {name!r}. Its inputs are {inputs}.")
            elif fits(numbers, tensors[name]):
                shapes[name] = tuple(map(int, numbers))
            else:
                raise InvalidArgument(f"The input {name!r} is {tensors[name]}, and cannot be {list(numbers)}.")
        return named, shapes

    def _free_size(self, name: str, axis: int, shapes: Mapping[str, tuple[int, ...]]) -> int:
        dims = getattr(self.required[name], "shape", ())
        if axis == 0:
            return 1
        if _is_mask(name) and axis == len(dims) - 1:  # a decoder's covers the cache as well as the new tokens
            return _cached_length(shapes) + self._token_count(shapes)
        if len(dims) != 4 or _is_cache(name):
            return _FREE_LENGTH
        has_channels = any(isinstance(dim, int) for dim in dims[1:])
        return _IMAGE_CHANNELS if axis == 1 and not has_channels else _FREE_IMAGE_SIDE

    def _token_count(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        lengths = (shape[1] for name, shape in shapes.items() if len(shape) in (2, 3) and not _is_mask(name))
        return next(lengths, _FREE_LENGTH)

    def _elements(
        self, name: str, kind: TensorType, shapes: Mapping[str, tuple[int, ...]], random: np.random.Generator
    ) -> Any:
        shape, words = shapes[name], _words(name)
        if kind.dtype.hasobject:
            return random.choice(["alpha", "beta", "gamma"], shape).astype(object)
        if _is_mask(name):
            return 1
        if is_float(kind.dtype) or kind.dtype.kind == "c":
            # A few numbers alone are usually a speed, a scale or a threshold, which must not be negative.
            few = len(shape) <= 1 and words & {"scale", "scales", "speed", "temperature", "threshold"}
            return 1 if few else random.standard_normal(shape, np.float32)
        if kind.dtype.kind == "i" and kind.dtype.itemsize >= 4:
            if words & {"pos", "position", "positions"} and shape:
                return (_cached_length(shapes) + np.arange(shape[-1])) % self._table_rows.get(name, 2**31)
            if words & {"len", "lens", "length", "lengths"}:
                return self._token_count(shapes)
            if words & {"sr", "rate"}:
                return _SAMPLE_RATE
            if name in self._table_rows:
                return random.integers(0, self._table_rows[name], shape)
        return random.integers(0, 256 if kind.dtype == np.uint8 else 2, shape)  # 0 and 1 suit nearly any index


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _is_cache(name: str) -> bool:
    return not _words(name).isdisjoint({"past", "cache"})


def _cached_length(shapes: Mapping[str, tuple[int, ...]]) -> int:
    return next((shape[2] for name, shape in shapes.items() if _is_cache(name) and len(shape) == 4), 0)


def _table_rows(graph: onnx.GraphProto, names: Sequence[str]) -> dict[str, int]:
    """For each input that indexes stored tables, such as token ids, the rows of the shortest."""
    rows = {item.name: item.dims[0] for item in graph.initializer if item.dims and item.dims[0] > 0}
    roots, found = {name: name for name in names}, defaultdict(list)
    for node in graph.node:
        first, second = [*node.input, "", ""][:2]
        if node.op_type in _KEEPING_ELEMENTS and first in roots:
            roots.update(dict.fromkeys(node.output, roots[first]))
        elif node.op_type == "Gather" and second in roots:
            # A table of unknown length allows only the rows that any has.
            by_row = first in rows and not any(item.i for item in node.attribute)
            found[roots[second]].append(rows[first] if by_row else 2)
    return {name: min(counts) for name, counts in found.items()}
