"""Whether a context takes a node, found by translating the node on its own."""

import math
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from opdock.plugin import Node, Value
from opdock_webnn import LimitError, NotSupportedError
from opdock_webnn.provider.kernels.registry import call
from opdock_webnn.provider.translator import Translator, data_type_of, may_be_empty

_ANY_SIZE = 24


class _Guess(NamedTuple):
    """Stands for whatever only a run decides."""

    rank: int
    size: int
    elements: Callable[[int], Any]
    """Makes the contents of a shape argument."""


def refusal(
    new_builder: Callable[[], Translator], node: Node, function: Callable[..., Any], on_host: Collection[int]
) -> str | None:
    """Where something is guessed, only a limit counts as a refusal, since any other error may be the guess's."""
    data = [value for index, value in enumerate(node.inputs) if value is not None and index not in on_host]
    empty = [index for index, value in enumerate(node.inputs) if value and index not in on_host and _is_empty(value)]
    if any(map(_is_empty, node.results)) or not all(may_be_empty(node, index) for index in empty):
        return "WebNN has no empty tensors"
    is_fed = any(value.const is None for index, value in enumerate(node.inputs) if value and index in on_host)
    is_exact, reason = not is_fed and all(map(_is_static, data)), None
    for guess in _guesses(node, data, is_fed):
        builder = new_builder()
        try:
            inputs = [
                value and (_argument(value, guess) if index in on_host else _operand(builder, value, index, guess))
                for index, value in enumerate(node.inputs)
            ]
            call(function, builder, node, inputs)
        except (LimitError, NotSupportedError) as error:
            reason = reason or str(error)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            reason = str(error) if is_exact else reason
        else:
            return None
    return reason


def _guesses(node: Node, data: list[Value], is_fed: bool) -> Iterator[_Guess]:
    """An unknown size must often equal another that is known."""
    ranks = (4, 3, 2) if any(value.shape is None for value in data) else (0,)
    known = [size for value in (*data, *node.results) for size in value.shape or () if isinstance(size, int)]
    sizes = dict.fromkeys([_ANY_SIZE] if all(map(_is_static, data)) else [_ANY_SIZE, *filter(None, known)])
    elements: list[Callable[[int], Any]] = [np.ones, np.zeros, np.arange] if is_fed else [np.ones]
    return map(_Guess._make, product(ranks, sizes, elements))


def _is_empty(value: Value) -> bool:
    return 0 in (value.shape or ())


def _is_static(value: Value) -> bool:
    return value.shape is not None and all(isinstance(size, int) for size in value.shape)


def _shape(value: Value, rank: int, size: int) -> list[int]:
    return [size] * rank if value.shape is None else [dim if isinstance(dim, int) else size for dim in value.shape]


def _argument(value: Value, guess: _Guess) -> Any:
    shape = _shape(value, 1, 1)
    return guess.elements(math.prod(shape)).astype(value.dtype).reshape(shape) if value.const is None else value.const


def _operand(builder: Translator, value: Value, index: int, guess: _Guess) -> Any:
    shape, dtype = _shape(value, guess.rank, guess.size), np.dtype(value.dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    if value.const is None:
        return builder.input(str(index), data_type_of(dtype), shape)
    return builder.known_constant(value.const)
