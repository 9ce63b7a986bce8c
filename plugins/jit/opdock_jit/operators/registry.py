"""The decorators that declare cpu-jit's kernels. There are three kinds of function.

- `pointwise` maps generated vectors to a generated vector. Neighbours fuse into one formula.
- `operator` takes the trace and then the node's inputs, records launches, and returns tensors.
- `producer` is an operator that takes a `Tail` after the trace, and applies it to its one result.
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from opdock.plugin import KernelSet, Node
from opdock_jit.runtime.tensor import Tensor
from opdock_jit.runtime.weights import WeightStore

_Function = TypeVar("_Function", bound=Callable[..., Any])

SINGLE = ("float32", "float16")
"""The types that are computed as float32."""
FLOATS = (*SINGLE, "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = (*FLOATS, *INTEGERS)
ELEMENTS = (*NUMBERS, "bool")

_KERNELS = KernelSet({"": 29, "com.microsoft": 1})
POINTWISE: set[Callable[..., Any]] = set()
PRODUCERS: set[Callable[..., Any]] = set()


def _declare(
    kind: set[Callable[..., Any]],
    op_type: str,
    types: Collection[str] | dict[str, Collection[str]] = SINGLE,
    **options: Any,
) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        kind.add(function)
        return _KERNELS.kernel(op_type, types=types if isinstance(types, dict) else {"T": types}, **options)(function)

    return declare


pointwise = partial(_declare, POINTWISE)
producer = partial(_declare, PRODUCERS)
operator = partial(_declare, set())


class Packing(ABC):
    """A class kernel that rearranges constant inputs once. Nodes with the same constants and attributes share it."""

    taken: Collection[int]
    """What `pack` returned."""

    def variant(self, node: Node) -> Hashable:
        """Whatever `pack` makes of the node's shapes."""
        return None

    @abstractmethod
    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        """Returns the positions of the inputs that it has taken over, which then come as None."""


def one_output(node: Node) -> str | None:
    return "its kernel gives only the first output" if len(node.outputs) > 1 else None


def scalar(number: float, dtype: str = "float32") -> Tensor:
    return Tensor.constant(np.array(number, dtype))


def all_kernels() -> KernelSet:
    """Import every module of the package, and with them their kernels."""
    package = importlib.import_module("opdock_jit.operators")
    for module in pkgutil.iter_modules(package.__path__, "opdock_jit.operators."):
        importlib.import_module(module.name)
    return _KERNELS
