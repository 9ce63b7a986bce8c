"""Declaring a recording provider's kernels."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias, TypeVar

from opdock._contract.kernels import KernelSet
from opdock.toolkit._operators import movement, resize, views  # noqa: F401 - they declare their kernels
from opdock.toolkit._operators.shared import DECLARATIONS

AS_FLOAT32 = ("float32", "float16")
"""The types that are computed as float32: float16 is only a way to store values."""
FLOATS = (*AS_FLOAT32, "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = (*FLOATS, *INTEGERS)
ELEMENTS = (*NUMBERS, "bool")

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Types: TypeAlias = Collection[str] | Mapping[str, Collection[str]]


class OperatorSet(KernelSet):
    """Kernels that record launches. It starts with those that only move elements, for the types `movable`.

    `types` is for the constraint T, or a mapping. The other options are `KernelSet.kernel`'s.
    """

    def __init__(self, opsets: Mapping[str, int], movable: Collection[str] = ELEMENTS) -> None:
        super().__init__(opsets)
        self._kinds: dict[Callable[..., Any], str] = {}
        for function, op_type, constraint, options in DECLARATIONS:
            self.operator(op_type, {constraint: movable}, **options)(function)

    def pointwise(self, op_type: str, types: _Types = AS_FLOAT32, **options: Any) -> Callable[[_Function], _Function]:
        """It maps values of the provider's own kind to another. Neighbours fuse into one formula."""
        return self._declare("pointwise", op_type, types, options)

    def operator(self, op_type: str, types: _Types = AS_FLOAT32, **options: Any) -> Callable[[_Function], _Function]:
        """It takes the trace and then the node's inputs, records launches, and returns tensors."""
        return self._declare("operator", op_type, types, options)

    def producer(self, op_type: str, types: _Types = AS_FLOAT32, **options: Any) -> Callable[[_Function], _Function]:
        """An operator that takes an `Epilogue` after the trace, and applies it to its one result."""
        return self._declare("producer", op_type, types, options)

    def kind(self, function: Callable[..., Any]) -> str:
        """The name of the method that declared a kernel. Another plugin's is an "operator"."""
        return self._kinds.get(function, "operator")

    def only_moves(self, function: Callable[..., Any]) -> bool:
        """Whether a kernel is one of those that every set starts with."""
        return any(function is each.function for each in DECLARATIONS)

    def _declare(
        self, kind: str, op_type: str, types: _Types, options: dict[str, Any]
    ) -> Callable[[_Function], _Function]:
        def declare(function: _Function) -> _Function:
            self._kinds[function] = kind
            return self.kernel(op_type, types=types if isinstance(types, Mapping) else {"T": types}, **options)(
                function
            )

        return declare
