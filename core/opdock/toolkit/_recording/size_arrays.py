"""Shape arithmetic on short arrays whose elements may be `Size`s."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from opdock._contract.provider import HostFunction
from opdock._ir.graph import Node
from opdock._ir.types import Array, DType
from opdock.toolkit._recording.sizes import Integer, are_known, combine, maximum, minimum
from opdock.toolkit._recording.tape import Opcode

LONGEST = 64


@dataclass(frozen=True, eq=False)
class SizeArray:
    """Integers, or float32 as the tape's reals. Iterating gives all elements, and NumPy gets them under guards."""

    elements: Sequence[Integer]
    shape: tuple[int, ...]
    dtype: DType

    def __iter__(self) -> Iterator[Integer]:
        return iter(self.elements)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.holding(list(map(int, self.elements)))

    @property
    def size(self) -> int:
        return len(self.elements)

    def holding(self, numbers: Sequence[int]) -> Array:
        stored = np.array(numbers, np.int32 if self.dtype == np.float32 else self.dtype)
        return stored.view(self.dtype).reshape(self.shape)


def size_array(elements: Sequence[Integer], shape: tuple[int, ...], dtype: DType) -> SizeArray | Array:
    array = SizeArray(elements, shape, dtype)
    return np.asarray(array) if are_known(elements) else array


def elements_of(x: SizeArray | Array) -> Sequence[Integer]:
    return (
        x.elements if isinstance(x, SizeArray) else (x.view(np.int32) if x.dtype == np.float32 else x).ravel().tolist()
    )


def plain(x: Any) -> Any:
    return np.asarray(x) if type(x) is SizeArray else x


def compute(node: Node, function: HostFunction, inputs: Sequence[Any]) -> Sequence[Any]:
    """A host node's outputs. Where no rule here keeps its sizes symbolic, `function` gets their values."""
    if node.operator == "Shape":
        sizes = inputs[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")]
        return [size_array(sizes, (len(sizes),), np.dtype(np.int64))]
    if node.operator == "Size":
        return [size_array([math.prod(inputs[0].shape)], (), np.dtype(np.int64))]
    results = None
    if SizeArray in map(type, inputs) and all(x is None or _suits(x) for x in inputs):
        try:
            results = _moved(node, function, inputs) if node.operator in _MOVED else _calculated(node, inputs)
        except (ArithmeticError, ValueError):
            results = None  # `function` says what is wrong, or what the type makes of it
    return results or function(list(map(plain, inputs)))


def _suits(x: SizeArray | Array) -> bool:
    return x.dtype in (np.int64, np.int32, np.float32, np.bool_) and x.size <= LONGEST


_MOVED: dict[str, slice] = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"), slice(1)),
    **dict.fromkeys(("Squeeze", "Tile", "Transpose", "Unsqueeze"), slice(1)),
    "Concat": slice(None),
    "ScatterND": slice(0, 3, 2),
    "Where": slice(1, 3),
}
"""The inputs whose elements an operator only moves."""


def _moved(node: Node, function: HostFunction, inputs: Sequence[Any]) -> list[Any] | None:
    """The operator runs on the elements' positions."""
    if node.attributes.get("reduction", "none") != "none":
        return None
    moved, elements, arguments = range(len(inputs))[_MOVED[node.operator]], list[Integer](), []
    for index, x in enumerate(inputs):
        if index in moved:
            arguments.append(np.arange(len(elements), len(elements) + x.size).astype(x.dtype).reshape(x.shape))
            elements += elements_of(x)
        else:
            arguments.append(plain(x))
    results = function(arguments)
    if any(y.size > LONGEST or y.dtype == bool for y in results):
        return None
    return [size_array([elements[int(at)] for at in y.flat], y.shape, y.dtype) for y in results]


def _if_positive(function: Callable[[Integer, Integer], Integer]) -> Callable[[Integer, Integer], Integer]:
    """Python rounds a negative quotient in another way than ONNX."""

    def apply(a: Integer, b: Integer) -> Integer:
        if a < 0 or b < 0:
            raise ArithmeticError
        return function(a, b)

    return apply


def _folding(function: Callable[[Integer, Integer], Integer]) -> Callable[..., Integer]:
    return lambda *operands: reduce(function, operands)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Div": _if_positive(operator.floordiv),
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": _folding(maximum),
    "Min": _folding(minimum),
    "Mod": _if_positive(operator.mod),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_ON_REALS = {
    "Add": Opcode.REAL_ADD,
    "Ceil": Opcode.REAL_CEIL,
    "Div": Opcode.REAL_DIVIDE,
    "Floor": Opcode.REAL_FLOOR,
    "Mul": Opcode.REAL_MULTIPLY,
    "Sub": Opcode.REAL_SUBTRACT,
}
_REDUCTIONS = {"ReduceMax": maximum, "ReduceMin": minimum, "ReduceProd": operator.mul, "ReduceSum": operator.add}


def _calculated(node: Node, inputs: Sequence[Any]) -> list[Any] | None:
    x, dtype, is_real = inputs[0], node.results[0].dtype, inputs[0].dtype == np.float32
    if dtype not in (np.int64, np.int32, np.float32, np.bool_) or dtype is None or "broadcast" in node.attributes:
        return None
    if (
        node.operator in _REDUCTIONS
        and len(x.shape) == 1
        and not is_real
        and not node.attributes.get("noop_with_empty_axes")
    ):
        shape, elements = (1,) * node.attributes["keepdims"], [reduce(_REDUCTIONS[node.operator], elements_of(x))]
    elif node.operator == "Range" and not is_real:
        (first,), (end,), (step,) = map(elements_of, inputs)
        if (count := -((first - end) // step)) > LONGEST:
            return None
        elements = [first + index * step for index in range(count)]
        shape = (len(elements),)
    elif node.operator == "Clip" and not is_real and node.version >= 11:
        shape, elements = x.shape, list(elements_of(x))
        for bound, limit in zip(inputs[1:], (maximum, minimum)):
            if bound is not None:
                (number,) = elements_of(bound)
                elements = [limit(each, number) for each in elements]
    elif (function := _elementwise(node.operator, is_real, dtype)) is not None:
        shape = np.broadcast_shapes(*(each.shape for each in inputs))
        elements = list(map(function, *(_broadcast(each, shape) for each in inputs)))
    else:
        return None
    if dtype == np.int32 and not all(-(2**31) <= each < 2**31 for each in elements):
        return None
    return [size_array(elements, shape, dtype)]


def _elementwise(operator_name: str, is_real: bool, dtype: DType) -> Callable[..., Any] | None:
    if operator_name == "Cast":
        if dtype == np.bool_:
            return None if is_real else bool
        if is_real == (dtype == np.float32):
            return lambda x: x
        return partial(combine, Opcode.FROM_REAL if is_real else Opcode.TO_REAL)
    if is_real:
        return partial(combine, _ON_REALS[operator_name]) if operator_name in _ON_REALS else None
    return _ON_INTEGERS.get(operator_name)


def _broadcast(x: SizeArray | Array, shape: tuple[int, ...]) -> list[Integer]:
    elements = elements_of(x)
    return [elements[int(at)] for at in np.broadcast_to(np.arange(x.size).reshape(x.shape), shape).flat]
