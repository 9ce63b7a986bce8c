"""Declaring an operator by its body."""

import inspect
import typing
from collections.abc import Callable, Collection, Sequence
from types import UnionType
from typing import Any, TypeVar

from opdock.plugin import Graph, KernelSet, Node, Schema, Value, ValueType
from opdock_microsoft.body import Body

DOMAIN = "com.microsoft"
OPERATORS = KernelSet({})

_Expansion = TypeVar("_Expansion", bound=Callable[..., Value | Sequence[Value | None] | None])


def operator(
    op_type: str,
    inputs: str,
    outputs: str,
    *,
    domain: str = DOMAIN,
    widen: bool = False,
    exact: bool = True,
    opset: int = 25,
    infer: Callable[[Node], Sequence[ValueType | None]] | None = None,
    **types: Collection[str],
) -> Callable[[_Expansion], _Expansion]:
    """Offer a schema whose body the decorated function builds.

    The function takes a `Body` and then the inputs. Its keyword-only parameters are the
    operator's attributes, required if they have no default. It returns the outputs, or None
    for a form that standard operators cannot say.
    """

    def declare(expansion: _Expansion) -> _Expansion:
        parameters = inspect.signature(expansion).parameters.values()
        attributes = {item.name: item for item in parameters if item.kind is item.KEYWORD_ONLY}
        required = [name for name, item in attributes.items() if item.default is item.empty]
        formals = inputs.split(", ")

        def body(node: Node) -> Graph | None:
            for name, value in node.attributes.items():
                if not _is_instance(value, attributes[name].annotation):
                    raise ValueError(f"its attribute {name!r} has the wrong type")
            g = Body(node, opset, widen=widen)
            results = expansion(g, *g.inputs, *[None] * (len(formals) - len(g.inputs)), **node.attributes)
            if results is None:
                return None
            return g.graph(results) if isinstance(results, Value) else g.graph(*results)

        defaults = {name: None if name in required else item.default for name, item in attributes.items()}
        OPERATORS.schemas.append(
            Schema(
                op_type,
                formals,
                outputs.split(", "),
                domain=domain,
                types=types,
                attributes=defaults,
                required=required,
                infer=infer,
                body=body,
                exact_body=exact,
                ignores_unknown_attributes=not domain,  # onnxruntime checks few of those that it adds to that domain
            )
        )
        return expansion

    return declare


def like_first_input(node: Node) -> list[ValueType | None]:
    return [node.operands[0].type]


def _is_instance(value: Any, annotation: Any) -> bool:
    kinds = typing.get_args(annotation)
    if isinstance(annotation, UnionType):
        return any(_is_instance(value, kind) for kind in kinds)
    if kinds:
        return isinstance(value, tuple) and all(isinstance(item, kinds) for item in value)
    return isinstance(value, annotation)
