"""Values, nodes and graphs: the form in which passes and providers see a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, final

import numpy as np

from opdock._ir.types import Array, DType, Shape, TensorType, ValueType

if TYPE_CHECKING:
    from opdock._ir.schema import Schema


@final
@dataclass(eq=False, slots=True)
class Value:
    """An edge of the graph. Values compare by identity: a name is only a label."""

    name: str
    type: ValueType | None = None
    const: Array | None = field(default=None, repr=False)
    """A constant's contents, read-only. Cleared once the plan is compiled: keep the array to keep it.

    A provider that `widens_float16` may find float32 here for a float16 value.
    """

    @classmethod
    def constant(cls, name: str, array: Array) -> Value:
        value = cls(name)
        value.set_constant(array)
        return value

    def set_constant(self, array: Array) -> None:
        is_unrounded = self.dtype == np.float16 and array.dtype == np.float32
        self.const = array.view()
        self.const.flags.writeable = False
        self.type = TensorType(np.dtype(np.float16) if is_unrounded else array.dtype, array.shape)

    @property
    def dtype(self) -> DType | None:
        """The element type, if this is known to be a tensor."""
        return self.type.dtype if isinstance(self.type, TensorType) else None

    @property
    def shape(self) -> Shape | None:
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def rank(self) -> int | None:
        shape = self.shape
        return None if shape is None else len(shape)


@dataclass(eq=False, slots=True)
class Node:
    """One use of an operator. An omitted optional input or output is None."""

    op_type: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = field(default_factory=dict, repr=False)
    """With defaults filled in. Each is an int, float, str, array, type or `Graph`, or a tuple of those.

    Those of a tree ensemble are cleared once the plan is compiled, as constants are.
    """
    name: str = ""
    domain: str = ""
    version: int = 1
    """The schema's `since_version`, or the imported opset for an operator that has no schema."""
    schema: Schema | None = field(default=None, repr=False)
    captures: list[Value] = field(default_factory=list, repr=False)
    """The outer values that its subgraphs read. They are each subgraph's last inputs."""
    expansion: Graph | None = field(default=None, repr=False)
    """The nodes that this one was raised from, as a graph with the same inputs and outputs."""
    origins: tuple[str, ...] = field(default=(), repr=False)
    """The names of other nodes of the model whose work this one has taken over."""
    is_internal: bool = field(default=False, repr=False)
    """It comes from an operator's function body, and is none of the model's own."""

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array | None:
        """An input's contents, if it is given and constant."""
        value = self.input(index)
        return None if value is None else value.const

    @property
    def operator(self) -> str:
        """The operator's full name, such as "Conv" or "com.microsoft.Gelu"."""
        return operator_name(self.domain, self.op_type)

    @property
    def operands(self) -> list[Value]:
        """Every value that the node reads."""
        return [value for value in self.inputs if value is not None] + self.captures

    @property
    def results(self) -> list[Value]:
        """Every value that the node writes."""
        return [value for value in self.outputs if value is not None]

    @property
    def subgraphs(self) -> list[Graph]:
        return [item for item in self.attributes.values() if isinstance(item, Graph)]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})"


@dataclass(eq=False, slots=True)
class Graph:
    """Nodes in an order that they can run in. Each value is an input, a constant or one node's output."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    name: str = ""
    declared_inputs: tuple[ValueType | None, ...] = field(default=(), repr=False)
    declared_outputs: tuple[ValueType | None, ...] = field(default=(), repr=False)
    """The types that the model's file states, which inference does not trust."""

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.results}

    def consumers(self) -> Mapping[Value, list[Node]]:
        """The readers of each value, once for each use. A graph output does not count."""
        readers: dict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in node.operands:
                readers[value].append(node)
        return readers

    def constants(self) -> list[Value]:
        used = [value for node in self.nodes for value in node.operands] + self.outputs
        return [value for value in dict.fromkeys(used) if value.const is not None]

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()


def operator_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def substitute(node: Node, replacements: Mapping[Value, Value]) -> None:
    """Make the node read the replacements instead."""
    node.inputs = [value and replacements.get(value, value) for value in node.inputs]
    node.captures = [replacements.get(value, value) for value in node.captures]
