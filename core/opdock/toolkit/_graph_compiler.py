"""The way from a graph to something that runs, for programs that have a graph and no model."""

from collections.abc import Mapping
from dataclasses import replace

from opdock import _plugins
from opdock._contract.device import Device
from opdock._contract.executable import Executable
from opdock._contract.program import Instruction, Program
from opdock._ir.catalog import Catalog, newest_opsets
from opdock._ir.graph import Graph, Node, Value
from opdock._plan.planning import make_plan, prepare_graph
from opdock._plan.transfers import Transfer
from opdock._session.providers import ProviderList, open_exactly
from opdock._simplify.context import Level
from opdock.errors import InvalidGraph


class GraphCompiler:
    """Compiles graphs as a session compiles a model, for one list of providers.

    All of its executables come from the same provider objects, so those that read the same constant arrays
    share their packed or uploaded forms. The arrays must not change.

    Args:
        providers: as a session's, except that `OPDOCK_PROVIDERS` has no effect and each one named must be usable.
        threads: 0 means the cores that the process may use.
        fallback: whether cpu-numpy runs what the listed providers decline.
    """

    def __init__(self, providers: ProviderList | None = None, *, threads: int = 0, fallback: bool = True) -> None:
        self._providers = replace(open_exactly(providers, threads), fallback=fallback)

    @property
    def device(self) -> Device:
        """The first provider's, on which the executables take their inputs and leave their outputs."""
        return self._providers.listed[0].device

    def compile(self, graph: Graph, opsets: Mapping[str, int]) -> Executable:
        """Infer, simplify, place and compile a copy of the graph, whose inputs must have types.

        A node with no schema needs only an operator, inputs, outputs and attributes, and is read at its domain's
        opset. An output of the executable may be a view of an input or a constant.
        """
        catalog = _plugins.installed().catalog
        for domain, opset in opsets.items():
            if opset > newest_opsets().get(domain, opset):
                raise InvalidGraph(f"Opset {opset} of the domain {domain!r} is newer than the installed onnx knows.")
        graph = _copied(graph, opsets, catalog)
        graph.declared_inputs = tuple(value.type for value in graph.inputs)
        context = prepare_graph(graph, opsets, catalog, self._providers.host, Level.ALL, self._providers.working)
        plan = make_plan(graph, [value.name for value in graph.outputs], context, self._providers)
        if plan.host_only:
            return plan.executable
        results, outputs = ([Value(value.name) for value in graph.outputs] for _ in range(2))
        moves = [
            Instruction(Transfer(self.device), [result], [output], "core") for result, output in zip(results, outputs)
        ]
        return Program(graph.inputs, [Instruction(plan.executable, graph.inputs, results), *moves], outputs, {})


def _copied(graph: Graph, opsets: Mapping[str, int], catalog: Catalog) -> Graph:
    """Planning uses a graph up. In the copy, every node has its schema."""
    copies = {value: replace(value) for value in (*graph.inputs, *graph.constants())}

    def read(value: Value) -> Value:
        if value not in copies:
            raise InvalidGraph(f"The value {value.name!r} is no input, constant or output of an earlier node.")
        return copies[value]

    nodes = []
    for node in graph.nodes:
        inputs, captures = [value and read(value) for value in node.inputs], list(map(read, node.captures))
        copies.update({value: Value(value.name) for value in node.results})
        attributes = {
            name: _copied(item, opsets, catalog) if isinstance(item, Graph) else item
            for name, item in node.attributes.items()
        }
        outputs = [value and copies[value] for value in node.outputs]
        opset = _opset(node, opsets)
        copy = catalog.make_node(
            node.op_type, inputs, outputs, attributes, name=node.name, opset=opset, domain=node.domain
        )
        copy.captures, copy.origins = captures, node.origins
        nodes.append(copy)
    inputs_read, outputs_read = list(map(read, graph.inputs)), list(map(read, graph.outputs))
    return Graph(inputs_read, nodes, outputs_read, graph.name, graph.declared_inputs, graph.declared_outputs)


def _opset(node: Node, opsets: Mapping[str, int]) -> int:
    if node.schema is not None:
        return node.version
    if node.domain not in opsets:
        raise InvalidGraph(f"The {node} is of the domain {node.domain!r}, for which no opset is given.")
    return opsets[node.domain]
