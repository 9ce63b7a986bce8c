"""What every operator does besides checking its own arguments."""

import functools
import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from opdock_webnn.api import litert
from opdock_webnn.api.context import MLContext
from opdock_webnn.api.operands import MLOperand, Operation, Source
from opdock_webnn.api.support import standard_name
from opdock_webnn.errors import InvalidStateError, NotSupportedError

_Class = TypeVar("_Class", bound=type)


class Recorder:
    """Keeps the source of each operand, in the order of their making."""

    def __init__(self, context: MLContext) -> None:
        if not isinstance(context, MLContext):
            raise TypeError("a builder needs a context, from create_context()")
        context._check_alive()
        self._context, self._limits = context, context._limits
        self._sources: dict[MLOperand, Source] = {}
        self._has_built = False

    def _check_can_build(self) -> None:
        if self._has_built:
            raise InvalidStateError("The builder has built its graph. Make a new one.")
        self._context._check_alive()

    def _check_owned(self, operand: Any, role: str) -> None:
        if not isinstance(operand, MLOperand):
            raise TypeError(f"{role} must be an MLOperand, not {type(operand).__name__}")
        if operand not in self._sources:
            raise TypeError(f"{role} is another builder's operand")

    def _record(self, name: str, method: Callable[..., Any], arguments: dict[str, Any], label: str) -> Any:
        operator = standard_name(name)
        roles = self._limits.table[operator]
        for role, operand in _operands(arguments, roles, _signature(method)):
            self._check_owned(operand, role)
            self._limits.check(operand, role, operator)
        returned = method(self, **arguments)
        operation = Operation(name, arguments, tuple(returned) if isinstance(returned, list) else (returned,), label)
        for index, result in enumerate(operation.results):
            role = next(role for role in ("output", "outputs", f"output{index}") if role in roles)
            self._limits.check(result, role, operator)
        if self._limits.are_litert:
            litert.check(operation, self._sources)
        self._sources.update(dict.fromkeys(operation.results, operation))
        return returned

    def _needed_for(
        self, outputs: Mapping[str, MLOperand], given: Container[MLOperand] = ()
    ) -> dict[MLOperand, Source]:
        """What the outputs depend on, but not what those that are `given` were made from."""
        needed = set(outputs.values())
        for operand, source in reversed(self._sources.items()):
            if operand in needed and operand not in given and isinstance(source, Operation):
                needed.update(source.operands)
        return {operand: source for operand, source in self._sources.items() if operand in needed}


def operators(family: _Class) -> _Class:
    """Makes each public method of the class an operator, of the name that it is assigned to.

    The method gets operands that are the builder's own and within the limits, and tuples for lists.
    """
    for name, method in list(vars(family).items()):
        if not name.startswith("_"):
            setattr(family, name, _operator(name, method))
    return family


def _operator(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Recorder, *positional: Any, label: str = "", **options: Any) -> Any:
        self._check_can_build()
        try:
            bound = _signature(method).bind(self, *positional, **options)
            bound.apply_defaults()
            arguments = {key: _frozen(item) for key, item in bound.arguments.items() if key not in ("self", "label")}
            return self._record(name, method, arguments, str(label))
        except (TypeError, NotSupportedError) as error:
            raise type(error)(f"{name}{f' {label!r}' if label else ''}: {error}") from None

    call.__name__ = call.__qualname__ = name
    return call


@functools.cache
def _signature(method: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(method)


def _frozen(item: Any) -> Any:
    """The caller may change its lists later."""
    if isinstance(item, np.generic) or (isinstance(item, np.ndarray) and item.size <= 8192 and item.ndim <= 1):
        item = item.tolist()
    return tuple(map(_frozen, item)) if isinstance(item, list | tuple | range) else item


def _operands(
    arguments: Mapping[str, Any], roles: Mapping[str, Any], signature: inspect.Signature
) -> Iterator[tuple[str, Any]]:
    for key, value in arguments.items():
        role = standard_name(key)
        if role in roles and (value is not None or signature.parameters[key].default is not None):
            yield from ((role, item) for item in (value if role == "inputs" and type(value) is tuple else [value]))
