"""Every known schema: onnx's own, translated on demand, and those that plugins offer."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from opdock._ir.attributes import attribute_from_proto
from opdock._ir.graph import Node, Value, operator_name
from opdock._ir.schema import Schema, check_signature
from opdock._ir.types import dtype_from_onnx, dtype_name
from opdock.errors import NotImplemented, PluginError

# These bodies overflow, cancel digits or divide by zero where a kernel does not. Clip's broadcasts its bounds.
_INEXACT_BODIES = frozenset(
    {
        "Celu",
        "Clip",
        "DynamicQuantizeLinear",
        "Elu",
        "GroupNormalization",
        "LayerNormalization",
        "LogSoftmax",
        "MeanVarianceNormalization",
        "Range",
        "ReduceLogSumExp",
        "Selu",
        "Softplus",
    }
)


@dataclass(frozen=True, eq=False)
class StandardSchema(Schema):
    """One of onnx's schemas. Its inference and its body come from `source`."""

    source: OpSchema = field(kw_only=True, repr=False)
    attribute_types: Mapping[str, onnx.AttributeProto.AttributeType] = field(kw_only=True, repr=False)


class Catalog:
    """Finds the schema that an operator has at an opset."""

    def __init__(self) -> None:
        self._offered: dict[tuple[str, str], list[Schema]] = {}

    def add(self, schemas: Iterable[Schema]) -> None:
        for schema in schemas:
            key = schema.domain, schema.op_type
            if any(known.since_version == schema.since_version for known in self.history(*key)):
                raise PluginError(f"{operator_name(*key)} already has a schema at version {schema.since_version}.")
            self._offered[key] = sorted([*self.history(*key), schema], key=lambda known: known.since_version)

    def history(self, domain: str, op_type: str) -> Sequence[Schema]:
        """All versions of an operator, oldest first."""
        key = domain, op_type
        return self._offered.get(key) or (_standard_history(key) if key in _standard_sources() else ())

    def find(self, domain: str, op_type: str, opset: int) -> Schema | None:
        return next((known for known in reversed(self.history(domain, op_type)) if known.since_version <= opset), None)

    def __iter__(self) -> Iterator[Schema]:
        for key in sorted({*_standard_sources(), *self._offered}):
            yield from self.history(*key)

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        *,
        name: str,
        opset: int,
        domain: str = "",
    ) -> Node:
        """A node that is checked against its schema and has its defaults filled in."""
        if opset > (newest := newest_opsets().get(domain, opset)):
            raise NotImplemented(
                f"Node {name!r} uses opset {opset} of {domain or 'ai.onnx'}, and the newest known here is {newest}. "
                "Upgrade onnx and opdock, or export the model at an older opset."
            )
        node = Node(op_type, _trimmed(inputs), _trimmed(outputs), dict(attributes), name, domain, opset)
        schema = self.find(domain, op_type, opset)
        if schema is not None:
            if schema.output_parameters[-1].variadic:
                node.outputs = list(outputs)  # their number has a meaning, as in Split
            if schema.ignores_unknown_attributes:
                node.attributes = {key: value for key, value in attributes.items() if key in schema.attributes}
            check_signature(node, schema)
            node.schema, node.version = schema, schema.since_version
            for key, default in schema.attributes.items():
                if default is not None:
                    node.attributes.setdefault(key, default)
        return node


@cache
def newest_opsets() -> Mapping[str, int]:
    """The newest opset of each domain that the installed onnx defines."""
    return {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}


def _trimmed(values: Sequence[Value | None]) -> list[Value | None]:
    kept = list(values)
    while kept and kept[-1] is None:
        kept.pop()
    return kept


@cache
def _standard_sources() -> Mapping[tuple[str, str], list[OpSchema]]:
    sources = defaultdict(list)
    for source in onnx.defs.get_all_schemas_with_history():
        sources[source.domain, source.name].append(source)
    return dict(sources)


@cache
def _standard_history(key: tuple[str, str]) -> Sequence[Schema]:
    return [_translate(source) for source in sorted(_standard_sources()[key], key=lambda s: s.since_version)]


def _translate(source: OpSchema) -> StandardSchema:
    types = {
        item.type_param_str: frozenset(map(_type_name, item.allowed_type_strs)) for item in source.type_constraints
    }

    def parameter(formal: Any) -> str:
        mark = {"Single": "", "Optional": "?", "Variadic": "*" if formal.is_homogeneous else "**"}[formal.option.name]
        return f"{formal.name}{mark}: {formal.type_str if formal.type_str in types else _type_name(formal.type_str)}"

    return StandardSchema(
        source.name,
        [parameter(formal) for formal in source.inputs],
        [parameter(formal) for formal in source.outputs],
        domain=source.domain,
        since_version=source.since_version,
        types=types,
        attributes={
            name: attribute_from_proto(item.default_value) if item.default_value.type else None
            for name, item in source.attributes.items()
        },
        required=[name for name, item in source.attributes.items() if item.required],
        exact_body=source.name not in _INEXACT_BODIES,
        ignores_unknown_attributes=source.name == "LayerNormalization",  # onnx's Python API does not show this flag
        source=source,
        attribute_types={name: item.type.value for name, item in source.attributes.items()},  # type: ignore[attr-defined]
    )


@cache
def _type_name(text: str) -> str:
    """Our name for one of onnx's: "seq(tensor(float))" is "seq(float32)"."""
    bare = re.sub(r"(?:sparse_)?tensor\((\w+)\)", r"\1", text.replace(" ", ""))
    return re.sub(
        r"\b\w+\b(?!\()",
        lambda word: dtype_name(dtype_from_onnx(onnx.TensorProto.DataType.Value(word[0].upper()))),
        bare,
    )
