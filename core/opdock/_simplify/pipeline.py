"""The order of the passes."""

from collections.abc import Callable, Container, Iterable
from functools import partial

from opdock._ir.catalog import Catalog
from opdock._ir.editing import live_nodes, splice
from opdock._ir.graph import Graph, Node
from opdock._simplify.attention.raising import raise_attention
from opdock._simplify.context import Context, Level
from opdock._simplify.conv_padding import fold_padding
from opdock._simplify.conv_scaling import fold_channel_scaling
from opdock._simplify.duplicates import merge_duplicates
from opdock._simplify.editor import Editor
from opdock._simplify.flat_products import unflatten_products
from opdock._simplify.folding import infer_and_fold
from opdock._simplify.gelu import raise_gelus
from opdock._simplify.measured import read_sizes_elsewhere
from opdock._simplify.no_ops import drop_no_ops
from opdock._simplify.normalization import raise_normalizations
from opdock._simplify.quantized.movement import (
    dequantize_after_moving,
    dequantize_for_each_reader,
    quantize_before_joining,
)
from opdock._simplify.quantized.products import raise_integer_products
from opdock._simplify.quantized.weights import dequantizers, kept_dequantizers, quantized_weights
from opdock._simplify.reshapes import fix_reshape_targets, merge_reshapes
from opdock._simplify.sliced_masks import share_sliced_masks
from opdock._simplify.text_labels import look_up_text_labels
from opdock._simplify.transposes import merge_transposes

_Pass = tuple[Level, str, Callable[[Editor], None]]

_INTEGER_PASSES: tuple[_Pass, ...] = (
    (Level.ALL, "keeping to integers", quantize_before_joining),
    (Level.ALL, "keeping to integers", dequantize_after_moving),
    (Level.ALL, "keeping to integers", raise_integer_products),
)
_PASSES: tuple[_Pass, ...] = (
    (Level.BASIC, "dropping no-ops", drop_no_ops),
    (Level.BASIC, "fixing Reshape targets", fix_reshape_targets),
    (Level.BASIC, "merging Transposes", merge_transposes),
    (Level.BASIC, "merging duplicates", merge_duplicates),
    (Level.BASIC, "folding into convolutions", fold_padding),
    (Level.BASIC, "folding into convolutions", fold_channel_scaling),
    (Level.BASIC, "looking up text labels", look_up_text_labels),
    (Level.ALL, "raising normalisations", raise_normalizations),
    (Level.ALL, "raising Gelu", raise_gelus),
    (Level.ALL, "sharing masks", share_sliced_masks),
    (Level.ALL, "raising Attention", raise_attention),
    (Level.ALL, "merging Reshapes", unflatten_products),
    (Level.ALL, "merging Reshapes", merge_reshapes),
    (Level.ALL, "reading sizes elsewhere", read_sizes_elsewhere),
    # Each layer's Attention has come with its own Transpose of the keys, and its own copy of the mask's arithmetic.
    (Level.ALL, "merging Transposes", merge_transposes),
    (Level.ALL, "merging duplicates", merge_duplicates),
    (Level.ALL, "keeping to integers", dequantize_for_each_reader),
)


def simplify(graph: Graph, context: Context) -> None:
    """Infer and rewrite, in place, a graph whose inputs are typed. Its outputs stay the same values."""
    _drop_dead_nodes(graph, context)
    _fold(graph, context, spared := dequantizers(graph, context))
    if spared and context.level >= Level.BASIC:
        _rewrite(graph, context, _INTEGER_PASSES)
        weights = quantized_weights(graph)
        if len(kept := kept_dequantizers(graph, weights, context)) < len(weights):
            _fold(graph, context, kept)
    _rewrite(graph, context, _PASSES)


def _fold(graph: Graph, context: Context, spared: Container[Node]) -> None:
    graph.nodes = infer_and_fold(graph.nodes, context, partial(simplify, context=context), spared)
    _drop_dead_nodes(graph, context)


def _rewrite(graph: Graph, context: Context, passes: Iterable[_Pass]) -> None:
    for level, label, rewrite in passes:
        if level <= context.level:
            before, editor = len(graph.nodes), Editor(graph, context)
            rewrite(editor)
            editor.finish()
            context.removed[label] += before - len(graph.nodes)


def lower(graph: Graph, catalog: Catalog) -> None:
    """Put back, in place, the nodes that others were raised from. The graph is then valid at the model's opsets."""
    nodes = []
    for node in graph.nodes:
        nodes += [node] if node.expansion is None else splice(node.expansion, node.inputs, node, catalog)
        for subgraph in node.subgraphs:
            lower(subgraph, catalog)
    graph.nodes = live_nodes(nodes, graph.outputs)


def _drop_dead_nodes(graph: Graph, context: Context) -> None:
    before = len(graph.nodes)
    graph.nodes = live_nodes(graph.nodes, graph.outputs)
    context.removed["dropping dead nodes"] += before - len(graph.nodes)
