"""Inference of one node, and of a graph."""

import itertools
from collections.abc import Callable, Hashable, Sequence

from opdock._infer.control import infer_control_flow
from opdock._infer.elements import Elements
from opdock._infer.shapes import SHAPE_RULES
from opdock._infer.standard import infer_standard
from opdock._infer.trees import infer_trees
from opdock._ir.catalog import Catalog, StandardSchema
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.schema import with_parameters
from opdock._ir.traits import CONTROL_FLOW, TREE_ENSEMBLES
from opdock._ir.types import Dim, TensorType, ValueType, dtype_from_name, without_shape
from opdock._load.expansion import expand
from opdock.errors import InvalidGraph

_MALFORMED = (ValueError, LookupError, ArithmeticError)


class Inference:
    """Writes types to values. Every size that is not known gets a symbol, so that equal sizes can be seen."""

    def __init__(self, catalog: Catalog) -> None:
        self.elements = Elements()
        self._catalog = catalog
        self._symbols = itertools.count()
        self._standard_results: dict[Hashable, Sequence[ValueType | None]] = {}

    def assume(self, value: Value, declared: ValueType | None) -> None:
        """Give an input its declared type. Two sizes of one name differ in real models, so names are dropped."""
        if isinstance(declared, TensorType) and declared.shape is not None:
            declared = TensorType(
                declared.dtype, tuple(dim if isinstance(dim, int) else None for dim in declared.shape)
            )
        elif declared is not None:
            declared = without_shape(declared)  # no run checks the sizes of a sequence's items
        self._assign(value, declared)

    def graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.node(node)

    def node(self, node: Node, visit: Callable[[Graph], None] | None = None) -> None:
        """Infer a node's outputs. `visit` infers a subgraph whose inputs are typed, and may rewrite it."""
        _check_types_agree(node)
        for subgraph in node.subgraphs:
            for inner, outer in zip(reversed(subgraph.inputs), reversed(node.captures)):
                inner.type, inner.const = outer.type, outer.const
                self.elements.copy(outer, inner)
        if node.operator in CONTROL_FLOW and node.schema is not None:
            types = infer_control_flow(node, visit or self.graph)
        else:
            types = self._from_schema(node)
        for index, value in enumerate(node.outputs):
            if value is not None and value.const is None:
                self._assign(value, (types[index] if index < len(types) else None) or _from_constraints(node, index))
        if node.schema is not None:
            self._refine(node)

    def _from_schema(self, node: Node) -> Sequence[ValueType | None]:
        schema = node.schema
        if schema is None:
            return ()
        if node.operator in TREE_ENSEMBLES:
            return infer_trees(node)
        if isinstance(schema, StandardSchema):
            types = infer_standard(node, schema, self._standard_results)
            # onnx counts a linear classifier's scores by its intercepts, of which there may be one or none.
            is_unsure = node.op_type == "LinearClassifier" and len(node.attributes.get("intercepts", ())) < 2
            return [kind and without_shape(kind) for kind in types] if is_unsure else types
        if schema.infer is not None:
            try:
                return schema.infer(node)
            except _MALFORMED:
                return ()
        for inner in expand(node, self._catalog) or ():
            self.node(inner)
        return [value and value.type for value in node.outputs]

    def _refine(self, node: Node) -> None:
        """Apply our own rules, which know more than onnx's and agree with the kernels where it does not."""
        rule = SHAPE_RULES.get(node.operator)
        if rule is not None:
            try:
                shape = rule(node, self.elements)
            except _MALFORMED:
                shape = None  # the run reports it, if it ever reaches this node
            for value, dims in zip(node.outputs, shape if isinstance(shape, list) else itertools.repeat(shape)):
                if value is not None and value.dtype is not None and value.const is None:
                    self._assign(value, TensorType(value.dtype, dims))
        self.elements.propagate(node)

    def _assign(self, value: Value, kind: ValueType | None) -> None:
        if isinstance(kind, TensorType) and kind.shape is not None and None in kind.shape:
            kind = TensorType(kind.dtype, tuple(map(self._named, kind.shape)))
        value.type = kind or value.type

    def _named(self, dim: Dim) -> Dim:
        return f"d{next(self._symbols)}" if dim is None else dim


def _from_constraints(node: Node, index: int) -> ValueType | None:
    """An output's element type, where its constraint is shared with an input or allows only one."""
    if node.schema is None:
        return None
    parameters = node.schema.output_parameters
    constraint = parameters[min(index, len(parameters) - 1)].constraint
    for parameter, value in with_parameters(node.schema.input_parameters, node.inputs):
        if parameter.constraint == constraint and parameter.homogeneous and value.dtype is not None:
            return TensorType(value.dtype)
    allowed = list(node.schema.allowed(constraint))
    return TensorType(dtype_from_name(allowed[0])) if len(allowed) == 1 and "(" not in allowed[0] else None


def _check_types_agree(node: Node) -> None:
    if node.schema is None:
        return
    first: dict[str, Value] = {}
    for parameter, value in with_parameters(node.schema.input_parameters, node.inputs):
        if parameter.homogeneous and value.type is not None and parameter.constraint in node.schema.types:
            other = first.setdefault(parameter.constraint, value)
            if other.type is not None and other.type.name != value.type.name:
                raise InvalidGraph(
                    f"The {node} needs {other.name!r} and {value.name!r} to have one type, "
                    f"but they are {other.type.name} and {value.type.name}."
                )
