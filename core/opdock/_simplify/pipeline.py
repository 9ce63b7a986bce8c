"""The order of the passes."""

from functools import partial

from opdock._ir.editing import live_nodes
from opdock._ir.graph import Graph
from opdock._simplify.context import Context
from opdock._simplify.folding import infer_and_fold


def simplify(graph: Graph, context: Context) -> None:
    """Infer and rewrite, in place, a graph whose inputs are typed. Its outputs keep their positions."""
    graph.nodes = live_nodes(graph.nodes, graph.outputs)
    graph.nodes = infer_and_fold(graph.nodes, context, partial(simplify, context=context))
    graph.nodes = live_nodes(graph.nodes, graph.outputs)
