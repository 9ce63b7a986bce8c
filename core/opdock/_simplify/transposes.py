"""Consecutive Transposes become one, or none."""

from opdock._ir.graph import Node
from opdock._simplify.editor import Editor, names_of


def merge_transposes(editor: Editor) -> None:
    merged: dict[Node, list[Node]] = {}
    for node in editor.nodes("Transpose"):
        order = _permutation(node)
        if order is None:
            continue
        before = editor.private_producer(node.input(0), "Transpose")
        if before is not None and (first := _permutation(before)) is not None and len(first) == len(order):
            order = tuple(first[axis] for axis in order)
            node.inputs, node.attributes = list(before.inputs), {"perm": order}
            merged[node] = merged.pop(before, [])
            merged[node].append(before)
            editor.replace(before)
        if order == tuple(range(len(order))) and node.operands[0].rank == len(order):
            editor.alias(node.results[0], node.operands[0])
    for node, nodes in merged.items():
        node.origins += names_of(*nodes)


def _permutation(node: Node) -> tuple[int, ...] | None:
    rank = node.operands[0].rank
    order = node.attributes.get("perm")
    if order is None:
        return None if rank is None else tuple(reversed(range(rank)))
    return tuple(order) if order and sorted(order) == list(range(len(order) if rank is None else rank)) else None
