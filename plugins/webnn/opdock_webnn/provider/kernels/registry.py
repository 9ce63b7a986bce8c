"""Declaring and calling the provider's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opdock.plugin import KernelSet, Node
from opdock_webnn import MLOperand, NotSupportedError
from opdock_webnn.api.operands import DATA_TYPES
from opdock_webnn.provider.translator import Translator

_Function = TypeVar("_Function", bound=Callable[..., Any])

TYPES = (*DATA_TYPES, "bool")
MICROSOFT = "com.microsoft"
KERNELS = KernelSet({"": 29, MICROSOFT: 1})


def kernel(
    op_type: str, constraints: str = "T", types: Sequence[str] = TYPES, **options: Any
) -> Callable[[_Function], _Function]:
    """`types` holds for each of the constraints. The context's limits narrow it further."""
    return KERNELS.kernel(op_type, types=dict.fromkeys(constraints.split(), types), **options)


def lacks(what: str) -> NotSupportedError:
    return NotSupportedError(f"WebNN has no {what}")


def call(function: Callable[..., Any], builder: Translator, node: Node, inputs: Sequence[Any]) -> list[Any]:
    """A bound kernel's results. Those that it has computed in float32 for a float16 output are rounded."""
    results = function(builder, *inputs)
    return [
        builder.typed(result, "float16")
        if isinstance(result, MLOperand) and value and value.dtype == "float16"
        else result
        for value, result in zip(node.outputs, results if isinstance(results, list | tuple) else [results])
    ]
