"""Declaring a kernel for every `OperatorSet` that has the primitives which it needs."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from opdock._ir.graph import Node
from opdock.toolkit._recording.type_groups import AS_FLOAT32

Primitive = Literal[
    "gather",
    "formula",
    "function",
    "product",
    "window",
    "reduction",
    "attention",
    "decoding",
    "index",
    "scatter",
    "scan",
    "search",
    "forest",
]
Types: TypeAlias = Collection[str] | None
"""None stands for all that a provider has."""
_Function = TypeVar("_Function", bound=Callable[..., Any])

NEWEST_OPSET, NEWEST_ML_OPSET = 29, 5
"""The ones that these kernels were written against."""


class Declaration(NamedTuple):
    kind: str
    function: Callable[..., Any]
    op_type: str
    types: Mapping[str, Types]
    needs: Collection[Primitive]
    """They must all take the first of the constraints. The first of them must take the others."""
    options: Mapping[str, Any]
    unless: Primitive | None
    """A provider with this primitive gets a wider kernel instead."""


DECLARATIONS: list[Declaration] = []


def _declare(
    kind: str,
    base: Primitive,
    op_type: str,
    types: Types | Mapping[str, Types] = AS_FLOAT32,
    *,
    needs: Collection[Primitive] = (),
    unless: Primitive | None = None,
    **options: Any,
) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        constraints = types if isinstance(types, Mapping) else {"T": types}
        settings = {"until": NEWEST_OPSET, **options}
        DECLARATIONS.append(Declaration(kind, function, op_type, constraints, (base, *needs), settings, unless))
        return function

    return declare


# These three are `OperatorSet`'s, with the primitives that a kernel `needs` beyond formulas.
pointwise = partial(_declare, "pointwise", "formula")
operator = partial(_declare, "operator", "formula")
producer = partial(_declare, "producer", "formula")
ml_operator = partial(operator, domain="ai.onnx.ml", until=NEWEST_ML_OPSET)


def moving(op_type: str, constraint: str = "T", **options: Any) -> Callable[[_Function], _Function]:
    """An operator that needs no formula, and takes any type."""
    return _declare("operator", "gather", op_type, {constraint: None}, **options)


def one_output(node: Node) -> str | None:
    return "its kernel gives only the first output" if any(node.outputs[1:]) else None
