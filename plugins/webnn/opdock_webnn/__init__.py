"""The W3C Web Neural Network API, in snake_case, with options as keywords and NumPy arrays as data.

Every session's process imports this package for its hooks, so the API is imported only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from opdock_webnn.errors import InvalidStateError, LimitError, NotSupportedError, OperationError, UnknownError

if TYPE_CHECKING:
    from opdock_webnn.api.builder import MLGraphBuilder
    from opdock_webnn.api.context import MLContext, MLGraph, MLTensor, create_context
    from opdock_webnn.api.operands import MLOperand

__all__ = [
    "InvalidStateError",
    "LimitError",
    "MLContext",
    "MLGraph",
    "MLGraphBuilder",
    "MLOperand",
    "MLTensor",
    "NotSupportedError",
    "OperationError",
    "UnknownError",
    "create_context",
]

_MODULES = {
    "MLGraphBuilder": "builder",
    "MLOperand": "operands",
    **dict.fromkeys(("MLContext", "MLGraph", "MLTensor", "create_context"), "context"),
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"opdock_webnn.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
