"""Inputs for a model, which fix the shapes that it is exported for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from opdock import NodeArg
from opdock.errors import InvalidArgument, NoSuchFile, NotImplemented
from opdock.plugin import Array
from opdock_webnn.api.operands import MOST_ELEMENTS
from opdock_webnn.export.dimensions import all_sizes
from opdock_webnn.provider.kernels.registry import TYPES

_DATA_TYPES = {f"tensor({'float' if name == 'float32' else name})": name for name in TYPES}


def given_inputs(
    inputs: Sequence[NodeArg], sizes: Mapping[str, int], files: Mapping[str, Path], generate_missing: bool
) -> tuple[dict[str, Array], dict[str, int]]:
    """The inputs that have files, and the sizes of all named dimensions."""
    check_dimensions(inputs, sizes)
    _check_names(files, [each.name for each in inputs], "input")
    if files and not generate_missing and (forgotten := [each.name for each in inputs if each.name not in files]):
        raise InvalidArgument(
            f"No --input is given for {', '.join(map(repr, forgotten))}. "
            "Give every input, or add --generate-missing for seeded values."
        )
    feeds = {name: read_array(path) for name, path in files.items()}
    sizes = dict(sizes)
    for each in inputs:
        for dim, size in zip(each.shape, feeds[each.name].shape if each.name in feeds else ()):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                raise InvalidArgument(f"The file for {each.name!r} has {dim}={size}, but it is also {sizes[dim]}.")
    return feeds, all_sizes(_dimensions(inputs), sizes)


def check_dimensions(inputs: Sequence[NodeArg], given: Iterable[str]) -> None:
    _check_names(given, _dimensions(inputs), "free dimension")


def data_type(input: NodeArg) -> str:
    if input.type not in _DATA_TYPES:
        raise NotImplemented(f"The input {input.name!r} is a {input.type}, which WebNN does not have.")
    return _DATA_TYPES[input.type]


def seeded_inputs(inputs: Iterable[NodeArg], sizes: Mapping[str, int]) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {each.name: _seeded(each, sizes, random) for each in inputs}


def read_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    except OSError as error:
        raise NoSuchFile(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None
    except (ValueError, EOFError, MemoryError, OverflowError, TokenError) as error:
        raise InvalidArgument(f"{str(path)!r} is not a .npy file of numbers: {error}.") from None


def _dimensions(inputs: Iterable[NodeArg]) -> list[str]:
    return list(dict.fromkeys(dim for each in inputs for dim in each.shape if isinstance(dim, str)))


def _check_names(given: Iterable[str], known: Sequence[str], what: str) -> None:
    for name in set(given) - set(known):
        raise InvalidArgument(f"The model has no {what} {name!r}. It has {', '.join(map(repr, known)) or 'none'}.")


def _seeded(input: NodeArg, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
    dtype = data_type(input)
    shape = [sizes[dim] if isinstance(dim, str) else dim for dim in input.shape if dim is not None]
    if len(shape) < len(input.shape):
        raise InvalidArgument(f"The input {input.name!r} has a free dimension with no name. Give it with --input.")
    if np.prod(shape, dtype=float) > MOST_ELEMENTS:
        raise InvalidArgument(f"The input {input.name!r} of shape {shape} is larger than WebNN allows.")
    # 0 and 1 are valid as nearly any index, token or mask.
    values = random.standard_normal(shape) if "float" in dtype else random.integers(0, 2, shape)
    return np.asarray(values).astype(dtype)
