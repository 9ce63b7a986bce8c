"""A weight's DequantizeLinear is spared by the first folding, until it is known which provider reads it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from opdock._contract.provider import Provider, refusal
from opdock._ir.graph import Graph, Node, Value
from opdock._simplify.context import Context

_REARRANGING = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})


def dequantizers(graph: Graph, context: Context) -> set[Node]:
    """The nodes to spare. A graph's outputs and what its subgraphs capture have no one reader to decide for them."""
    if context.providers and all(provider.quantization == "floats" for provider in context.providers):
        return set()
    passed_on = _passed_on(graph)
    return {node for node in graph.nodes if node.operator == "DequantizeLinear" and passed_on.isdisjoint(node.results)}


def _passed_on(graph: Graph) -> set[Value]:
    return {*graph.outputs, *(value for node in graph.nodes for value in node.captures)}


def weight_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Those that dequantise constants, and those that only rearrange what that gives."""
    found, results = [], set[Value]()
    for node in nodes:
        rearranges = node.operator in _REARRANGING and node.input(0) in results
        is_candidate = rearranges or node.operator == "DequantizeLinear"
        if is_candidate and all(value.const is not None for value in node.operands[1 if rearranges else 0 :]):
            found.append(node)
            results.update(node.results)
    return found


def quantized_weights(graph: Graph) -> dict[Value, Node]:
    """Each value that is still to be dequantised from constants, with the node that does it."""
    return {
        value: node
        for node in graph.nodes
        if node.operator == "DequantizeLinear" and all(value.const is not None for value in node.operands)
        for value in node.results
    }


def taker(node: Node, weights: Mapping[Value, Node], context: Context) -> Provider | None:
    """The first provider that accepts a node, as it is or with its weights folded."""
    for provider in context.providers:
        if refusal(provider, node) is None or refusal(provider, _with_floats(node, weights, context)) is None:
            return provider
    return None


def kept_dequantizers(graph: Graph, weights: Mapping[Value, Node], context: Context) -> set[Node]:
    """Those that one provider takes as written, together with whatever rearranges them and all of their readers."""
    if not context.providers:
        return set(weights.values())
    readers, passed_on = graph.consumers(), _passed_on(graph)
    forms = {value: node for node in weight_nodes(graph.nodes) for value in node.results}

    def is_taken(reader: Node, provider: Provider) -> bool:
        if refusal(provider, reader):
            return False
        if _reads_data(reader, forms):
            return taker(reader, forms, context) is provider
        return all(
            value in forms and value not in passed_on and all(is_taken(each, provider) for each in readers[value])
            for value in reader.results
        )

    def stays(node: Node) -> bool:
        provider = taker(node, weights, context)
        if provider is None or provider.quantization != "as_written":
            return False
        return all(is_taken(reader, provider) for reader in readers[node.results[0]])

    return set(filter(stays, weights.values()))


def _reads_data(node: Node, weights: Collection[Value]) -> bool:
    return any(value.const is None and value not in weights for value in node.operands)


def _with_floats(node: Node, weights: Mapping[Value, Node], context: Context) -> Node:
    return replace(node, inputs=[value and folded(value, weights, context) for value in node.inputs])


def folded(value: Value, weights: Mapping[Value, Node], context: Context) -> Value:
    """A constant with the contents of a quantised weight. Any other value stays itself."""
    node = weights.get(value)
    results = node and context.evaluate(node, [each and folded(each, weights, context).const for each in node.inputs])
    return Value.constant(value.name, results[0]) if results else value
