"""Declaring a recording provider's kernels."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar

from opdock._contract.kernels import KernelSet
from opdock._ir.graph import Node
from opdock.toolkit._operators.declare import DECLARATIONS, Declaration, Primitive
from opdock.toolkit._recording.type_groups import AS_FLOAT32, ELEMENTS

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Types: TypeAlias = Collection[str] | Mapping[str, Collection[str]]
_Condition: TypeAlias = Callable[[Node], str | None]


class OperatorSet(KernelSet):
    """Kernels that record launches. It starts with all of the toolkit's that its `primitives` suffice for.

    Args:
        primitives: the types that each of the trace's primitives takes. "gather" defaults to `ELEMENTS`.
        spatial_axes: the most that its convolutions and pools take.
        limits: a further `where` for some of the toolkit's operators.

    In a declaration, `types` is for the constraint T, or a mapping. With `takes_sizes=True` a shape argument may
    come as a `SizeArray`, and otherwise its value is fixed. The inputs at the positions `as_stored` may come as
    float16. The other options are `KernelSet.kernel`'s.
    """

    def __init__(
        self,
        opsets: Mapping[str, int],
        primitives: Mapping[Primitive, Collection[str]] = {},
        spatial_axes: int | None = None,
        limits: Mapping[str, _Condition] = {},
    ) -> None:
        super().__init__(opsets)
        self._kinds: dict[Callable[..., Any], str] = {}
        self._taking_sizes: set[Callable[..., Any]] = set()
        self._as_stored: dict[Callable[..., Any], Collection[int]] = {}
        self.discover("opdock.toolkit._operators")
        for shared in DECLARATIONS:
            types = _supplied_types(shared, {"gather": ELEMENTS, **primitives})
            if all(types.values()) and shared.unless not in primitives:
                conditions = shared.options.get("where"), limits.get(shared.op_type)
                options = {**shared.options, "where": partial(_refusal, spatial_axes, list(filter(None, conditions)))}
                options["takes_sizes"] = True
                self._declare(shared.kind, shared.op_type, types, options)(shared.function)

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

    def takes_sizes(self, function: Callable[..., Any]) -> bool:
        return function in self._taking_sizes

    def as_stored(self, function: Callable[..., Any]) -> Collection[int]:
        return self._as_stored.get(function, ())

    def only_moves(self, function: Callable[..., Any]) -> bool:
        """Whether a kernel is one of the toolkit's that compute nothing."""
        return any(function is each.function and each.needs == ("gather",) for each in DECLARATIONS)

    def _declare(
        self, kind: str, op_type: str, types: _Types, options: dict[str, Any]
    ) -> Callable[[_Function], _Function]:
        def declare(function: _Function) -> _Function:
            self._kinds[function] = kind
            if options.pop("takes_sizes", False):
                self._taking_sizes.add(function)
            self._as_stored[function] = options.pop("as_stored", ())
            constraints = types if isinstance(types, Mapping) else {"T": types}
            return self.kernel(op_type, types=constraints, **options)(function)

        return declare


def _supplied_types(shared: Declaration, primitives: Mapping[Primitive, Collection[str]]) -> dict[str, set[str]]:
    base, *others = (set(primitives.get(name, ())) for name in shared.needs)
    types = {name: base if wanted is None else base.intersection(wanted) for name, wanted in shared.types.items()}
    first = next(iter(types))
    return {**types, first: types[first].intersection(*others)}


def _refusal(spatial_axes: int | None, conditions: Collection[_Condition], node: Node) -> str | None:
    taps = (node.operands[1].shape or ())[2:] if "Conv" in node.op_type else node.attributes.get("kernel_shape", ())
    if spatial_axes is not None and len(taps) > spatial_axes:
        return f"its kernel takes up to {spatial_axes} spatial axes"
    return next(filter(None, (condition(node) for condition in conditions)), None)
