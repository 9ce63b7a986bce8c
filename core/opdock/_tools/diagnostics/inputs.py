"""Generating the inputs that a user leaves out."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from opdock._ir.types import Array, OptionalType, TensorType, is_float, type_from_proto
from opdock._session.description import Types
from opdock._session.feeds import convert
from opdock._session.planner import Planner
from opdock._session.request import check_names
from opdock._tools.diagnostics import roles
from opdock._tools.diagnostics.roles import Shapes
from opdock._tools.diagnostics.sizes import fits
from opdock._tools.diagnostics.subject import check_count
from opdock.errors import InvalidArgument, InvalidGraph

if TYPE_CHECKING:  # a warm run on given inputs needs no onnx
    import onnx

    from opdock._tools.diagnostics.hints import Hints

log = logging.getLogger("opdock")

Sizes = Mapping[str, int | Sequence[int]]
"""A size for each dimension that is named, or a whole shape for each input that is."""

_FREE_LENGTH, _FREE_IMAGE_SIDE, _IMAGE_CHANNELS, _SAMPLE_RATE = 16, 224, 3, 16_000
_MOST_GENERATED, _MOST_AXES = 1 << 28, 32


class ModelInputs:
    """What a model says of its inputs. A type is None for a sequence or a map. Only generating calls `outline`."""

    def __init__(
        self,
        declared: Types,
        stored: Collection[str],
        output_names: Sequence[str],
        outline: Callable[[], onnx.ModelProto],
    ) -> None:
        self.declared, self.output_names, self._outline = declared, output_names, outline
        if undecoded := [name for name in declared if not isinstance(name, str)]:
            raise InvalidGraph(f"The name of the input {undecoded[0]!r} is not UTF-8.")
        self._optional = {name for name, kind in declared.items() if isinstance(kind, OptionalType)}
        inner = {name: kind.element if isinstance(kind, OptionalType) else kind for name, kind in declared.items()}
        types = {name: kind if isinstance(kind, TensorType) else None for name, kind in inner.items()}
        self.required = {name: kind for name, kind in types.items() if name not in stored}
        self.overridable = {name: kind for name, kind in types.items() if name in stored}
        self._tensors = {name: kind for name, kind in self.required.items() if kind}
        self.dims = {name: kind.shape or () for name, kind in self._tensors.items()}

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Self:
        from opdock._load.tensors import stored_tensors

        declared = {info.name: type_from_proto(info.type) for info in model.graph.input}
        return cls(declared, stored_tensors(model.graph), [info.name for info in model.graph.output], lambda: model)

    @classmethod
    def of_planned(cls, planner: Planner) -> Self:
        described = planner.description
        stored = described.feedable.keys() - described.inputs.keys()
        return cls(described.feedable, stored, described.output_names, planner.loader.source.outline)

    @cached_property
    def _hints(self) -> Hints:
        from opdock._tools.diagnostics.hints import Hints

        return Hints(self._outline().graph, self._tensors)

    def carried(self) -> dict[str, int]:
        """For each of a decoder's caches, the position of the output that is its next value."""
        outputs = {roles.without_tense(name): at for at, name in enumerate(self.output_names) if "present" in str(name)}
        pasts = {name: roles.without_tense(name) for name in self._tensors if "past" in name}
        return {name: outputs[key] for name, key in pasts.items() if key in outputs}

    def missing(self, feeds: Mapping[str, Any]) -> list[str]:
        """The inputs that a run needs, and that the feeds lack."""
        return [name for name in self.required if name not in feeds and name not in self._optional]

    def shapes(
        self, feeds: Mapping[str, Any], sizes: Sizes | None, is_prompt: bool = False
    ) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor input: as it is fed, as `sizes` has it, or else a likely one.

        A prompt's cache is empty.
        """
        return self._shapes_and_guesses(feeds, sizes, is_prompt)[0]

    def guesses(self, feeds: Mapping[str, Any], sizes: Sizes | None, is_prompt: bool) -> dict[str, str]:
        """The sizes that `shapes` has no ground for, by the dimension's name or else the input's, inner axes first."""
        return dict(reversed(self._shapes_and_guesses(feeds, sizes, is_prompt)[1].items()))

    def _shapes_and_guesses(
        self, feeds: Mapping[str, Any], sizes: Sizes | None, is_prompt: bool
    ) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        dims, guesses = self.dims, dict[str, str]()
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
        for name in sorted((name for name in dims if name not in shapes and name not in feeds), key=roles.is_mask):
            found, guessed = [], []
            for axis, dim in enumerate(dims[name]):
                size = dim if isinstance(dim, int) else named.get(dim or "", self._implied_size(name, axis, shapes))
                if size is None:
                    size = self._likely_size(name, axis, shapes, is_prompt)
                    guessed.append(dim)
                named.update({dim: size} if isinstance(dim, str) else {})
                found.append(size)
            shapes[name] = tuple(found)
            for dim in guessed:
                guesses.update({dim: str(named[dim])} if isinstance(dim, str) else {name: "x".join(map(str, found))})
        return {name: shapes[name] for name in dims if name in shapes}, guesses

    def complete(
        self, given: Mapping[str, Any] | None, sizes: Sizes | None, seed: int, is_prompt: bool = False
    ) -> dict[str, Any]:
        """The given feeds, and generated ones for the other inputs."""
        if not isinstance(given, Mapping | None):
            raise InvalidArgument(f"The feeds must be a dict from input names to values, not {type(given).__name__}.")
        feeds = dict(given or {})
        check_names(feeds, self.declared, "input", self.required)
        check_count("seed", int(seed) if isinstance(seed, np.integer) else seed, 0)
        shapes, missing = self.shapes(feeds, sizes, is_prompt), self.missing(feeds)
        if not missing:  # importing numpy.random takes a while
            return feeds
        random = np.random.default_rng(seed)
        for name in missing:
            if (kind := self.required[name]) is None:
                raise InvalidArgument(
                    f"The input {name!r} is not a tensor and cannot be generated, so it must be given."
                )
            if math.prod(filter(None, shapes[name])) > _MOST_GENERATED or len(shapes[name]) > _MOST_AXES:
                raise InvalidArgument(
                    f"The input {name!r} is too large to generate: {TensorType(kind.dtype, shapes[name])}."
                )
            feeds[name] = self.generated(name, shapes, random)
        return feeds

    def generated(self, name: str, shapes: Shapes, random: np.random.Generator) -> Array:
        kind, shape = self._tensors[name], shapes[name]
        array = np.array(np.broadcast_to(self._elements(name, kind, shapes, random), shape), kind.dtype, order="C")
        for (owner, at), known in self._hints.categories.items():
            if owner == name:
                column = array if at is None else array[..., at]
                with contextlib.suppress(OverflowError, ValueError):  # a Cast may lead to categories of a wider type
                    column[...] = np.array(known, object)[random.integers(0, len(known), column.shape)]
        return array

    def for_tool(
        self, given: Mapping[str, Any] | None, sizes: Sizes | None, seed: int, is_prompt: bool = False
    ) -> dict[str, Any]:
        """As `complete`. A caller who gave only some inputs may have forgotten the others, and is told."""
        feeds = self.complete(given, sizes, seed, is_prompt)
        if given and (missing := self.missing(given)):
            log.warning("The feeds lack %s, so generated values are used.", ", ".join(map(repr, missing)))
        return feeds

    def _sorted(self, sizes: Sizes) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
        """The sizes of dimensions, and the shapes of inputs."""
        if not isinstance(sizes, Mapping):
            raise InvalidArgument(f"sizes must be a dict from names to sizes, not {type(sizes).__name__}.")
        tensors, named, shapes = self._tensors, {}, {}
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
                form = " Give its whole shape, as in 1x3x400x450." * (len(numbers) == 1 < len(self.dims[name]))
                raise InvalidArgument(f"The input {name!r} is {tensors[name]}, and cannot be {list(numbers)}.{form}")
        return named, shapes

    def _implied_size(self, name: str, axis: int, shapes: Shapes) -> int | None:
        rank = len(self.dims[name])
        if roles.is_mask(name) and 0 < axis == rank - 1:  # a decoder's covers the cache as well as the new tokens
            return None if roles.is_of_encoder(name) else roles.cached_length(shapes) + _token_count(shapes)
        return self._hints.cache_sizes.get((name, axis - rank)) if roles.is_cache(name) and rank >= 4 else None

    def _likely_size(self, name: str, axis: int, shapes: Shapes, is_prompt: bool) -> int:
        dims = self.dims[name]
        if is_prompt and roles.is_growing_cache(name, len(dims)) and axis == len(dims) - 2:
            return 0
        if axis == 0 and dims[0] is None:  # a pipeline has an input for each column, and their rows have no name
            return next((shape[0] for other, shape in shapes.items() if self.dims[other][:1] == (None,)), 1)
        if axis == 0 or (len(dims) == 5 and roles.is_cache(name) and axis == 1):
            return 1
        if len(dims) != 4 or roles.is_cache(name):
            return _FREE_LENGTH
        has_channels = any(isinstance(dim, int) for dim in dims[1:])
        return _IMAGE_CHANNELS if axis == 1 and not has_channels else _FREE_IMAGE_SIDE

    def _elements(self, name: str, kind: TensorType, shapes: Shapes, random: np.random.Generator) -> Any:
        shape, table_rows = shapes[name], self._hints.table_rows
        if kind.dtype.hasobject:
            return random.choice(["alpha", "beta", "gamma"], shape).astype(object)
        if roles.is_mask(name):
            return 1
        if is_float(kind.dtype) or kind.dtype.kind == "c":
            # A few numbers alone are usually a speed, a scale or a threshold, which must not be negative.
            few = len(shape) <= 1 and roles.is_named_for(name, "scale", "scales", "speed", "temperature", "threshold")
            return 1 if few else random.standard_normal(shape, np.float32)
        cached = roles.cached_length(shapes)
        if kind.dtype.kind == "b" and roles.is_cache(name):  # a merged decoder's choice of branch
            return cached > 0
        if kind.dtype.kind == "i" and kind.dtype.itemsize >= 4:
            if roles.is_position(name) and shape:
                return (cached + np.arange(shape[-1])) % table_rows.get(name, 2**31)
            if roles.is_named_for(name, "seqlens"):  # GroupQueryAttention takes each row's last position
                return cached + _token_count(shapes) - 1
            if roles.is_named_for(name, "len", "lens", "length", "lengths"):
                total = roles.is_named_for(name, "total")
                return cached if roles.is_cache(name) else cached * total + _token_count(shapes)
            if roles.is_named_for(name, "sr", "rate"):
                return _SAMPLE_RATE
            if name in table_rows:
                return random.integers(0, table_rows[name], shape)
        return random.integers(0, 256 if kind.dtype == np.uint8 else 2, shape)  # 0 and 1 suit nearly any index


def _token_count(shapes: Shapes) -> int:
    name = roles.token_input(shapes)
    return _FREE_LENGTH if name is None else shapes[name][1]
