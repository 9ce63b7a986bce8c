"""Whether a context takes a node, found by translating the node on its own."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from opdock.plugin import Node, Value
from opdock_webnn import LimitError, MLContext, NotSupportedError
from opdock_webnn.provider.translator import Translator, as_data, data_type_of

_ANY_SIZE = 24
_GUESSES = ((4, 1), (3, 0), (2, 1))
"""For each try, the rank of a tensor whose rank is unknown, and the elements of an unknown shape argument."""


def refusal(context: MLContext, node: Node, function: Callable[..., Any], on_host: Collection[int]) -> str | None:
    """Sizes and arguments that only a run decides are made up, and then only a limit counts as a refusal."""
    data = [value for index, value in enumerate(node.inputs) if value is not None and index not in on_host]
    if any(map(_is_empty, node.results)) or (node.op_type != "Concat" and any(map(_is_empty, data))):
        return "WebNN has no empty tensors"
    exact = all(map(_is_static, data)) and all(value.const is not None for value in node.operands if value not in data)
    reason = None
    for rank, element in _GUESSES[: 1 if exact else None]:
        builder = Translator(context)
        try:
            inputs = [
                value and _stand_in(builder, value, index, index in on_host, rank, element)
                for index, value in enumerate(node.inputs)
            ]
            function(builder, *inputs)
        except (LimitError, NotSupportedError) as error:
            reason = reason or str(error)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            reason = str(error) if exact else reason
        else:
            return None
    return reason


def _is_empty(value: Value) -> bool:
    return 0 in (value.shape or ())


def _is_static(value: Value) -> bool:
    return value.shape is not None and all(isinstance(size, int) for size in value.shape)


def _stand_in(builder: Translator, value: Value, index: int, on_host: bool, rank: int, element: int) -> Any:
    assert value.dtype is not None
    if on_host:
        sizes = [size if isinstance(size, int) else 1 for size in ((1,) if value.shape is None else value.shape)]
        return np.full(sizes, element, value.dtype) if value.const is None else value.const
    shape = [
        size if isinstance(size, int) else _ANY_SIZE
        for size in ((None,) * rank if value.shape is None else value.shape)
    ]
    if 0 in shape:
        return np.empty(shape, value.dtype)
    if value.const is None or (value.dtype.kind == "f" and math.prod(shape) > 1):  # weights are not worth copying
        return builder.input(str(index), data_type_of(value.dtype), shape)
    operand = builder.constant(as_data(value.const))
    if value.const.size == 1:
        builder.numbers[operand] = value.const.item()
    return operand
