"""What exporters get wrong, and onnxruntime overlooks or has added itself."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import TensorProto

from opdock._ir.catalog import Catalog, newest_opsets
from opdock._ir.graph import Graph

DEVICE_COPIES = frozenset({"MemcpyFromHost", "MemcpyToHost"})
"""onnxruntime leaves these in a model that it has optimised for a GPU. Here a plan makes its own transfers."""

_PRECISIONS = frozenset({"stash_type", "softmax_precision"})
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def assumed_opset(domain: str, op_type: str, catalog: Catalog) -> int | None:
    """The opset of a domain that is used but not imported: its newest, if the operator is known at all."""
    history = catalog.history(domain, op_type)
    return newest_opsets().get(domain, history[-1].since_version if history else None)


def needed_opsets(graph: Graph) -> dict[str, int]:
    """The oldest opset of each domain that has all the nodes' versions."""
    opsets: dict[str, int] = {}
    for node in graph.walk():
        opsets[node.domain] = max(node.version, opsets.get(node.domain, 1))
    return opsets


def is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def constant_names(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """What the Constant nodes define. Like an initializer, such a value may be repeated, or listed as an input."""
    return {name for node in nodes if is_constant(node) for name in node.output}


def repaired_attributes(op_type: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A standard operator's attributes, as onnxruntime reads those that the standard gives no meaning.

    A precision that names no float type, such as a `stash_type` of 0, stands for the default.
    """
    repaired = {name: value for name, value in attributes.items() if not _is_void_precision(name, value)}
    if "keepdims" in repaired and op_type.startswith(("Reduce", "Arg")):
        repaired["keepdims"] = int(repaired["keepdims"] == 1)
    return repaired


def _is_void_precision(name: str, value: Any) -> bool:
    return name in _PRECISIONS and isinstance(value, int) and value not in _FLOATS
