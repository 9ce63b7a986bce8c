"""What a session knows of its model between loads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from opdock._ir.graph import Graph, Value
from opdock._ir.types import ValueType
from opdock._plan.graph_records import restored_type, type_record
from opdock._session.metadata import ModelMetadata, model_metadata, output_types
from opdock._session.request import check_names

if TYPE_CHECKING:
    from opdock._load.model import Model

Types = Mapping[str, ValueType | None]


@dataclass(frozen=True)
class ModelDescription:
    """Plain data, with no protobuf, nodes or weights."""

    metadata: ModelMetadata
    inputs: Types
    feedable: Types
    """The inputs, and the initializers that a feed may replace."""
    overridable: Types
    """Those initializers. Before IR 4 a model had to list all as inputs, so none counts."""
    output_names: tuple[str, ...]
    value_names: frozenset[str]
    output_types: Types = field(default_factory=dict)
    """As inferred with every initializer taken for a constant."""
    implied_outputs: Mapping[str, int] = field(default_factory=dict)
    """For each output, a mask of the outputs that computing it gives at no further cost."""

    @classmethod
    def of(cls, model: Model) -> Self:
        """From a model as it was loaded."""
        inputs = dict(zip((value.name for value in model.graph.inputs), model.graph.declared_inputs))
        return cls(
            model_metadata(model.header),
            inputs,
            {**inputs, **model.overridable},
            model.overridable if model.header.ir_version >= 4 else {},
            tuple(value.name for value in model.graph.outputs),
            frozenset(model.values),
        )

    @classmethod
    def restored(cls, record: Sequence[Any]) -> Self:
        (*metadata, properties), types, output_names, value_names, implied = record
        inputs, feedable, overridable, outputs = map(restored_types, types)
        described = ModelMetadata(*metadata, custom_metadata_map=dict(properties))  # type: ignore[misc]
        names = tuple(output_names), frozenset(value_names)
        return cls(described, inputs, feedable, overridable, *names, outputs, dict(implied))

    def record(self) -> list[Any]:
        *metadata, properties = vars(self.metadata).values()
        types = list(map(types_record, (self.inputs, self.feedable, self.overridable, self.output_types)))
        names = self.output_names, list(self.value_names)
        return [(*metadata, list(properties.items())), types, *names, list(self.implied_outputs.items())]

    def with_inferred(self, graph: Graph) -> Self:
        """With what the simplified graph shows of the outputs."""
        return replace(
            self,
            output_types=dict(zip(self.output_names, output_types(graph))),
            implied_outputs=dict(zip(self.output_names, _implied_outputs(graph))),
        )

    def check_inputs(self, names: Iterable[Any]) -> None:
        check_names(names, self.feedable, "input", self.inputs)

    def check_outputs(self, names: Iterable[Any]) -> None:
        check_names(names, self.value_names, "output", self.output_names)

    def overridden(self, feeds: Mapping[str, Any]) -> frozenset[str]:
        return frozenset(feeds.keys() - self.inputs.keys())


def types_record(types: Types) -> list[Any]:
    return [(name, type_record(kind)) for name, kind in types.items()]


def restored_types(record: Sequence[Any]) -> Types:
    return {name: restored_type(kind) for name, kind in record}


def _implied_outputs(graph: Graph) -> list[int]:
    own: dict[Value, int] = {}
    for position, value in enumerate(graph.outputs):
        own[value] = own.get(value, 0) | 1 << position
    masks: dict[Value, int] = {}
    for node in graph.nodes:
        mask = 0
        for value in node.operands:
            mask |= masks.get(value, 0)
        for value in node.results:
            mask |= own.get(value, 0)
        masks.update(dict.fromkeys(node.results, mask))
    constant = sum(mask for value, mask in own.items() if value.const is not None)
    return [masks.get(value, own[value]) | constant for value in graph.outputs]
