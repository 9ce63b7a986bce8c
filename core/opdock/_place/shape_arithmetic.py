"""Finding the nodes that compute with sizes rather than with data. They stay on the host."""

import math
from collections.abc import Callable, Iterable, Sequence

from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS, is_deterministic, shape_arguments

_MOST_SIZES = 64


def follows_from_shapes(node: Node, derived: set[Value]) -> bool:
    """Whether a node's outputs depend on no tensor's contents, given the values that are `derived` so."""
    if node.operator in SHAPE_READERS:
        return True
    return (
        any(value in derived for value in node.operands)
        and all(value in derived or value.const is not None for value in node.operands)
        and all(_is_integral(value) or _is_short(value) for value in node.results)
        and not node.subgraphs
        and is_deterministic(node)
    )


def tensor_nodes(nodes: Sequence[Node], derived: set[Value], launches: Callable[[Node], bool]) -> set[Node]:
    """The nodes that follow from shapes but make whole tensors, which no shape argument needs and `launches` takes."""
    derived, following = set(derived), set()
    for node in nodes:
        if follows_from_shapes(node, derived):
            derived.update(node.results)
            following.add(node)
    on_host, found = set[Value | None](), set[Node]()
    for node in reversed(nodes):
        on_host.update(map(node.input, shape_arguments(node)))
        if node not in following or node.operator in SHAPE_READERS:
            continue
        if not on_host.isdisjoint(node.results) or not launches(node):
            on_host.update(node.operands)
        elif not all(map(_is_sizes, node.results)):
            found.add(node)
    return found


def argument_nodes(nodes: Sequence[Node], outputs: Iterable[Value], on_host: Callable[[Node], bool]) -> set[Node]:
    """The nodes on short integer vectors whose results serve only as other nodes' shape arguments."""
    data, found = set(outputs), set()
    for node in reversed(nodes):
        if (
            not any(value in data for value in node.results)
            and all(_is_integral(value) and _is_short(value) for value in (*node.operands, *node.results))
            and not node.subgraphs
            and on_host(node)
        ):
            found.add(node)
        else:
            arguments = shape_arguments(node)
            data.update(value for index, value in enumerate(node.inputs) if value and index not in arguments)
            data.update(node.captures)
    return found


def _is_integral(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub"


def _is_short(value: Value) -> bool:
    return value.rank in (0, 1)


def _is_sizes(value: Value) -> bool:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return _is_integral(value) and len(sizes) == value.rank and math.prod(sizes) <= _MOST_SIZES
