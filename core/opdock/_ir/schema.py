"""What an operator takes and gives, at one version."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdock._interrupts import lazy_property
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.types import ValueType
from opdock.errors import InvalidGraph


class Parameter(NamedTuple):
    name: str
    constraint: str
    """A key of the schema's `types`, or the name of the one type allowed."""
    optional: bool
    variadic: bool
    homogeneous: bool

    @classmethod
    def parse(cls, text: str) -> Parameter:
        label, _, constraint = (part.strip() for part in text.partition(":"))
        return cls(label.rstrip("?*"), constraint, label.endswith("?"), label.endswith("*"), not label.endswith("**"))


@dataclass(frozen=True, eq=False)
class Schema:
    """An operator's signature. Plugins offer these for operators that onnx lacks.

    A parameter reads "X: T", "bias?: T" (optional), "rest*: T" (variadic) or "rest**: T" (variadic, of
    mixed types). After the colon stands a key of `types`, or a type's name such as "int64".
    """

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    domain: str = field(default="", kw_only=True)
    since_version: int = field(default=1, kw_only=True)
    types: Mapping[str, Collection[str]] = field(default_factory=dict, kw_only=True)
    """The type names that each constraint allows, such as {"T": ["float32", "seq(int64)"]}."""
    attributes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Each attribute's default, or None where it has none."""
    required: Collection[str] = field(default=(), kw_only=True)
    """The attributes that a node must give."""
    infer: Callable[[Node], Sequence[ValueType | None]] | None = field(default=None, kw_only=True)
    """Gives the outputs' types. Without it they come from the body, or from the constraints."""
    body: Callable[[Node], Graph | None] | None = field(default=None, kw_only=True)
    """Says a node in other operators, as the graph of a `BodyBuilder`, or None if it cannot."""
    exact_body: bool = field(default=True, kw_only=True)
    """False if the body is less accurate than a kernel, which makes it a last resort."""
    ignores_unknown_attributes: bool = field(default=False, kw_only=True)
    """True if a node's other attributes are dropped. Otherwise they are an error."""

    @lazy_property
    def input_parameters(self) -> tuple[Parameter, ...]:
        return tuple(map(Parameter.parse, self.inputs))

    @lazy_property
    def output_parameters(self) -> tuple[Parameter, ...]:
        return tuple(map(Parameter.parse, self.outputs))

    def allowed(self, constraint: str) -> Collection[str]:
        return self.types.get(constraint, (constraint,))


def with_parameters(
    parameters: Sequence[Parameter], values: Sequence[Value | None]
) -> Iterator[tuple[Parameter, Value]]:
    """Pair each given value with its parameter."""
    for index, value in enumerate(values):
        if value is not None:
            yield parameters[min(index, len(parameters) - 1)], value


def typed_parameters(node: Node) -> Iterator[tuple[Parameter, Value]]:
    """The node's given inputs and outputs, each with its parameter."""
    if node.schema is not None:
        yield from with_parameters(node.schema.input_parameters, node.inputs)
        yield from with_parameters(node.schema.output_parameters, node.outputs)


def check_signature(node: Node, schema: Schema) -> None:
    """Refuse a node whose inputs, outputs or attributes are not those of its schema."""
    where = f"{node} at version {schema.since_version}"
    for side, parameters, values in (
        ("input", schema.input_parameters, node.inputs),
        ("output", schema.output_parameters, node.outputs),
    ):
        if len(values) > len(parameters) and not (parameters and parameters[-1].variadic):
            raise InvalidGraph(f"The {where} has {len(values)} {side}s, and may have at most {len(parameters)}.")
        for index, parameter in enumerate(parameters):
            given = index < len(values) and values[index] is not None
            if not (given or parameter.optional or parameter.variadic or (side == "output" and values)):
                raise InvalidGraph(f"The {where} lacks its {side} {parameter.name!r}.")
    for name in schema.required:
        if name not in node.attributes:
            raise InvalidGraph(f"The {where} lacks its attribute {name!r}.")
    for name in node.attributes:
        if name not in schema.attributes:
            raise InvalidGraph(f"The {where} has an attribute {name!r}, which the operator does not define.")
