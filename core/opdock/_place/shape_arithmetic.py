"""Finding the nodes that compute with sizes rather than with data. They stay on the host."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.traits import SHAPE_READERS, is_deterministic, shape_arguments
from opdock._place.bodies import captured

_MOST_SIZES = 64
_MOST_PICKED_FROM = 8
_NEVER_SHRINKING = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub"}
    | {"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Where"}
    | {"Concat", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
)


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
        on_host.update(_sizes_read(node))
        if node not in following or node.operator in SHAPE_READERS:
            continue
        if not on_host.isdisjoint(node.results) or not launches(node):
            on_host.update(node.operands)
        elif not all(map(_is_sizes, node.results)):
            found.add(node)
    return found


def needed_arithmetic(nodes: Sequence[Node], is_guarded: Callable[[Node], bool]) -> set[Node]:
    """The plain arithmetic that leads to a shape argument, or to the condition of an If that `is_guarded`.

    It may start from any integers, such as a loop's counter. A recording follows it as it does the sizes of inputs.
    """
    needed, found = set[Value | None](), set[Node]()
    for node in reversed(nodes):
        needed.update(_sizes_read(node, is_guarded(node)))
        if not needed.isdisjoint(node.results) and _is_plain_arithmetic(node):
            needed.update(node.operands)
            found.add(node)
    return found


def late_values(nodes: Sequence[Node], late: Iterable[Value]) -> set[Value]:
    """Those that the host could not work out before the first launch, given the inputs that are `late`."""
    found = set(late)
    for node in nodes:
        if node.operator not in SHAPE_READERS and not (found.isdisjoint(node.operands) and _is_plain_arithmetic(node)):
            found.update(node.results)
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


def _sizes_read(node: Node, with_condition: bool = True) -> list[Value | None]:
    """A node's shape arguments, and the captures that lead to those of its bodies."""
    found = [node.input(at) for at in shape_arguments(node)]
    if node.operator == "If" and with_condition:
        found.append(node.input(0))
    for body in node.subgraphs:
        needed = set[Value | None]()
        for inner in reversed(body.nodes):
            needed.update(_sizes_read(inner, False))
            if not needed.isdisjoint(inner.results) and _is_plain_arithmetic(inner):
                needed.update(inner.operands)
        found += [outer for inner, outer in captured(node, body) if inner in needed]
    return found


def _is_plain_arithmetic(node: Node) -> bool:
    """On few integers, if its result has few."""
    if not all(value.dtype in (np.int64, np.int32, np.bool_) for value in (*node.operands, *node.results)):
        return False
    if node.operator in ("Gather", "Slice"):
        return _is_sizes(node.operands[0], _MOST_PICKED_FROM)
    return node.operator in _NEVER_SHRINKING


def _is_integral(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iub"


def _is_short(value: Value) -> bool:
    return value.rank in (0, 1)


def _is_sizes(value: Value, most: int = _MOST_SIZES) -> bool:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return _is_integral(value) and len(sizes) == value.rank and math.prod(sizes) <= most
