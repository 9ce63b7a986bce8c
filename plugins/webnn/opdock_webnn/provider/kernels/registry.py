"""Declaring the provider's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opdock.plugin import KernelSet
from opdock_webnn import NotSupportedError
from opdock_webnn.api.operands import DATA_TYPES

_Function = TypeVar("_Function", bound=Callable[..., Any])

TYPES = (*DATA_TYPES, "bool")
KERNELS = KernelSet({"": 29})


def kernel(
    op_type: str, constraints: str = "T", types: Sequence[str] = TYPES, **options: Any
) -> Callable[[_Function], _Function]:
    """`types` holds for each of the constraints. The context's limits narrow it further."""
    return KERNELS.kernel(op_type, types=dict.fromkeys(constraints.split(), types), **options)


def lacks(what: str) -> NotSupportedError:
    return NotSupportedError(f"WebNN has no {what}")
