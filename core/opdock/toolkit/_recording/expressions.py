"""The values of formulas. A formula is a NumPy function: it runs on arrays, and generates code on an `Expression`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

Element: TypeAlias = Any
"""What a formula computes with: an array, or a provider's `Expression`."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _operator(function: Callable[..., Any]) -> Any:
    return lambda x, *others: x._call(function, (x, *others))


def _reflected(function: Callable[..., Any]) -> Any:
    return lambda x, other: x._call(function, (other, x))


class Expression(ABC):
    """A value in a provider's generated code. NumPy's functions and Python's operators call what it `implements`."""

    __slots__ = ()

    dtype: str
    implementations: ClassVar[dict[Callable[..., Any], Callable[..., Any]]]

    def __init_subclass__(cls) -> None:
        cls.implementations = {}

    @classmethod
    def implements(cls, function: Callable[..., Any]) -> Callable[[_Function], _Function]:
        """Have the decorated function stand for `function`. Its operands are all expressions, never numbers."""
        return lambda implementation: cls.implementations.setdefault(function, implementation)  # type: ignore[return-value]

    @abstractmethod
    def constant(self, number: float, dtype: str) -> Self:
        """A number, in the same piece of code."""

    @abstractmethod
    def astype(self, dtype: str) -> Self:
        """Convert as C does. A float is within the range of the integer that it becomes."""

    def __array_ufunc__(self, function: Callable[..., Any], method: str, *operands: Any) -> Any:
        return self._call(function, operands)

    def __array_function__(self, function: Callable[..., Any], types: Any, operands: Any, keywords: Any) -> Any:
        return self._call(function, operands)

    def _call(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if function not in self.implementations:
            raise TypeError(f"{type(self).__name__} does not implement {function.__name__}")
        values = operands[1:] if function is np.where else operands
        dtype = next((each.dtype for each in values if isinstance(each, Expression)), "float32")
        given = (each if isinstance(each, Expression) else self.constant(each, dtype) for each in operands)
        return self.implementations[function](*given)

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __floordiv__, __mod__ = _operator(np.floor_divide), _operator(np.remainder)
    __lshift__, __rshift__ = _operator(np.left_shift), _operator(np.right_shift)
    __neg__, __abs__, __invert__ = map(_operator, (np.negative, np.absolute, np.invert))
    __and__, __or__, __xor__ = map(_operator, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))


def _implementable(default: Callable[..., Element]) -> Callable[..., Element]:
    """A function that NumPy lacks. An `Expression` may implement it in a better way."""

    @wraps(default)
    def function(x: Element, *others: Element) -> Element:
        is_implemented = isinstance(x, Expression) and function in x.implementations
        return x._call(function, (x, *others)) if is_implemented else default(x, *others)

    return function


@_implementable
def multiply_add(x: Element, factor: Element, addend: Element) -> Element:
    return x * factor + addend


@_implementable
def sigmoid(x: Element) -> Element:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (small + 1)


@_implementable
def erf(x: Element) -> Element:
    """This serves arrays only, so an `Expression` must implement it."""
    return np.vectorize(math.erf, [x.dtype])(x)


@_implementable
def normal_cdf(x: Element) -> Element:
    return (erf(x * math.sqrt(0.5)) + 1) * 0.5
