"""Declaring a kernel for every `OperatorSet`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

NEWEST_OPSET = 29
"""The one that these kernels were written against."""


class Declaration(NamedTuple):
    function: Callable[..., Any]
    op_type: str
    constraint: str
    """It takes each type that the provider can move."""
    options: dict[str, Any]


DECLARATIONS: list[Declaration] = []


def shared(op_type: str, constraint: str = "T", **options: Any) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        DECLARATIONS.append(Declaration(function, op_type, constraint, {"until": NEWEST_OPSET, **options}))
        return function

    return declare
