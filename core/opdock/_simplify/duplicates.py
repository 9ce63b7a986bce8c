"""Equal small constants, and nodes that compute the same, become one."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from opdock._infer.elements import Elements
from opdock._ir.graph import Node, Value
from opdock._ir.traits import is_deterministic
from opdock._simplify.editor import Editor, names_of

_LARGEST_COMPARED = 64
"""Comparing weights would mean reading all of them."""


def merge_duplicates(editor: Editor) -> None:
    _merge_constants(editor)
    elements = editor.context.inference.elements
    originals: dict[Hashable, Node] = {}
    merged: dict[Node, list[Node]] = defaultdict(list)
    for node in editor.graph.nodes:
        editor.refresh(node)
        if node.subgraphs or not is_deterministic(node):
            continue
        original = originals.setdefault(_known_sizes(node, elements) or _computation(node), node)
        if original is not node and editor.outputs.isdisjoint(node.results):
            merged[original].append(node)
            for value, twin in zip(node.results, original.results):
                editor.alias(value, twin)
    for original, nodes in merged.items():
        original.origins += names_of(*nodes)


def _merge_constants(editor: Editor) -> None:
    originals: dict[Hashable, Value] = {}
    for value in editor.graph.constants():
        key = value.dtype, _frozen(value.const)  # a folded float16 may hold float32 contents
        if key in originals:
            editor.alias(value, originals[key])
        else:
            originals[key] = value


def _known_sizes(node: Node, elements: Elements) -> Hashable:
    """Shape arithmetic with equal symbolic results is the same, whichever tensors it reads them from."""
    sizes = elements.of(node.outputs[0]) if len(node.outputs) == 1 else None
    return None if sizes is None or None in sizes else (node.results[0].type, sizes)


def _computation(node: Node) -> Hashable:
    attributes = frozenset((name, _frozen(item)) for name, item in node.attributes.items())
    return node.schema, tuple(node.inputs), attributes, tuple(value is None for value in node.outputs)


def _frozen(item: Any) -> Hashable:
    if isinstance(item, np.ndarray):
        comparable = item.size <= _LARGEST_COMPARED and not item.dtype.hasobject
        return (item.dtype, item.shape, item.tobytes()) if comparable else object()
    if isinstance(item, tuple):
        return tuple(map(_frozen, item)) if len(item) <= _LARGEST_COMPARED else object()
    return item.hex() if isinstance(item, float) else item  # 0.0 == -0.0
