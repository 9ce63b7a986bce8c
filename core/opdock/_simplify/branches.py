"""An If whose condition is constant is its chosen branch."""

from opdock._ir.catalog import Catalog
from opdock._ir.editing import splice
from opdock._ir.graph import Graph, Node


def chosen_branch(node: Node, catalog: Catalog) -> list[Node] | None:
    """The nodes that stand in for such an If, not yet inferred. Any other node gives None."""
    condition = node.constant(0) if node.operator == "If" else None
    if condition is None or condition.size != 1 or condition.dtype != bool:
        return None
    branch: Graph = node.attributes["then_branch" if condition.item() else "else_branch"]
    if len(branch.inputs) != len(node.captures) or len(branch.outputs) < len(node.outputs):
        return None  # inference says what is wrong with it
    return splice(branch, node.captures, node, catalog)
