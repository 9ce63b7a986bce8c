"""A weight's DequantizeLinear is spared by the first folding, until it is known which provider reads it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opdock._contract.provider import Provider, refusal
from opdock._ir.graph import Graph, Node, Value
from opdock._simplify.context import Context


def dequantizers(graph: Graph, context: Context) -> set[Node]:
    """The nodes to spare. A graph's outputs and what its subgraphs capture have no one reader to decide for them."""
    if context.providers and all(provider.quantization == "floats" for provider in context.providers):
        return set()
    passed_on = {*graph.outputs, *(value for node in graph.nodes for value in node.captures)}
    return {node for node in graph.nodes if node.operator == "DequantizeLinear" and passed_on.isdisjoint(node.results)}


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
    """Those that one provider takes as written, together with all of their readers."""
    readers = graph.consumers()
    return {node for value, node in weights.items() if _stays(node, readers[value], weights, context)}


def _stays(node: Node, readers: Sequence[Node], weights: Mapping[Value, Node], context: Context) -> bool:
    if not context.providers:
        return True
    provider = taker(node, weights, context)
    if provider is None or provider.quantization != "as_written":
        return False
    return all(
        _reads_data(reader, weights) and taker(reader, weights, context) is provider and not refusal(provider, reader)
        for reader in readers
    )


def _reads_data(node: Node, weights: Collection[Value]) -> bool:
    return any(value.const is None and value not in weights for value in node.operands)


def _with_floats(node: Node, weights: Mapping[Value, Node], context: Context) -> Node:
    return replace(node, inputs=[value and folded(value, weights, context) for value in node.inputs])


def folded(value: Value, weights: Mapping[Value, Node], context: Context) -> Value:
    """A constant with the contents of a quantised weight. Any other value stays itself."""
    node = weights.get(value)
    results = node and context.evaluate(node, [each and each.const for each in node.inputs])
    return Value.constant(value.name, results[0]) if results else value
