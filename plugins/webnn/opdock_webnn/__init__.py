"""The W3C Web Neural Network API, in snake_case, with options as keywords and NumPy arrays as data."""

from opdock_webnn.api.builder import MLGraphBuilder
from opdock_webnn.api.context import MLContext, MLGraph, MLTensor, create_context
from opdock_webnn.api.operands import MLOperand
from opdock_webnn.errors import InvalidStateError, LimitError, NotSupportedError, OperationError, UnknownError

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
