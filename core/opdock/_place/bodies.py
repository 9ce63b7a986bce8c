"""Readying the subgraphs of control flow, for a provider to take it whole."""

from dataclasses import replace

from opdock._ir.graph import Graph, Node, Value


def bodies_of(node: Node) -> dict[str, Graph]:
    bodies = {name: body for name, body in node.attributes.items() if isinstance(body, Graph)}
    for body in bodies.values():  # a rewrite may have made a capture a constant since the body was inferred
        for inner, outer in captured(node, body):
            inner.const = outer.const
    return bodies


def captured(node: Node, body: Graph) -> list[tuple[Value, Value]]:
    """Each of a body's inputs that stands for an outer value, with that value."""
    return list(zip(reversed(body.inputs), reversed(node.captures)))


def replaced_inputs(node: Node, body: Graph) -> list[Value]:
    """The inputs that the first outputs of a loop's body become in the next trip."""
    own = body.inputs[: len(body.inputs) - len(node.captures)]
    return own[1:] if node.op_type == "Loop" else own[: len(own) - node.attributes.get("num_scan_inputs", 0)]


def own_outputs(node: Node, body: Graph, computed: set[Value]) -> list[Value]:
    """The body's outputs, with a new value for each that is not `computed`, comes twice, or is another's input."""
    outputs, unused, replaced = [], set(computed), dict(enumerate(replaced_inputs(node, body)))
    for position, value in enumerate(body.outputs):
        outputs.append(value if value in unused or value is replaced.get(position) else replace(value, const=None))
        unused.discard(value)
    return outputs


def gives_one_shape(node: Node) -> bool:
    """Whether an If's results are known to have the same shapes, whichever branch is taken."""
    pairs = zip(*(branch.outputs for branch in node.subgraphs))
    return all(one.shape is not None and None not in one.shape and one.shape == other.shape for one, other in pairs)
