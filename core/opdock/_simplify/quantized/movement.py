"""Operators that only move or pick values do so on their 8-bit steps. Results do not change at all."""

from dataclasses import replace

import numpy as np

from opdock._ir.graph import Node, Value, substitute
from opdock._ir.types import TensorType
from opdock._simplify.editor import Editor
from opdock._simplify.quantized.steps import is_per_tensor, wants_integers

_MOVING = frozenset(
    {"DepthToSpace", "Flatten", "Gather", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Transpose"}
    | {"Unsqueeze"}
)
_ARITHMETIC = "Add", "Sub", "Mul", "Div", "QuantizeLinear"


def quantize_before_joining(editor: Editor) -> None:
    """The parts of a Concat are each quantised, in place of the whole."""
    for quantize in reversed(editor.nodes("QuantizeLinear")):
        concat = editor.private_producer(quantize.input(0), "Concat")
        if concat is None or not is_per_tensor(quantize) or any(each.const is not None for each in concat.operands):
            continue
        parts = [_as_steps(part, quantize.results[0]) for part in concat.operands]
        nodes = [
            _copy(quantize, f"{quantize.name}/{at}", part, steps)
            for at, (part, steps) in enumerate(zip(concat.operands, parts))
        ]
        nodes.append(replace(concat, inputs=[*parts], outputs=quantize.outputs))
        if wants_integers(concat, nodes, {}, editor.context):
            editor.replace(quantize, nodes)


def dequantize_after_moving(editor: Editor) -> None:
    """A DequantizeLinear sinks below such operators, and cancels with a QuantizeLinear of the same steps."""
    sources: dict[Value | None, Node] = {}
    for node in editor.graph.nodes:
        editor.refresh(node)
        source = sources.get(node.input(0))
        if node.operator == "DequantizeLinear" and node.results and is_per_tensor(node):
            sources[node.results[0]] = node
        elif source is None or node.schema is None or None in node.outputs:
            continue
        elif node.operator == "QuantizeLinear":
            if _undoes(node, source) and wants_integers(node, (), {}, editor.context):
                editor.alias(node.results[0], source.operands[0])
        elif _only_picks(node, source):
            steps = [_as_steps(value, source.operands[0]) for value in node.results]
            moved = replace(node, inputs=[source.inputs[0], *node.inputs[1:]], outputs=[*steps])
            after = [_copy(source, f"{y.name}/{source.op_type}", x, y) for x, y in zip(steps, node.results)]
            if wants_integers(node, [moved, *after], {}, editor.context):
                editor.replace(node, [moved, *after])
                sources.update(zip(node.results, after))


def dequantize_for_each_reader(editor: Editor) -> None:
    """Arithmetic gets a DequantizeLinear of its own to fuse with, so that no tensor of floats is kept for it."""
    for node in editor.nodes(*_ARITHMETIC):
        copies = []
        for value in dict.fromkeys(node.operands):
            source = editor.producer(value, "DequantizeLinear")
            if source is None or not is_per_tensor(source) or set(editor.readers(value)) == {node}:
                continue
            if wants_integers(node, [source], {}, editor.context):
                copies.append(_copy(source, source.name, source.operands[0], own := replace(value)))
                substitute(node, {value: own})
        if copies:
            editor.replace(node, [*copies, node])


def _only_picks(node: Node, source: Node) -> bool:
    if source.constant(0) is not None:  # of weights, only a table of embeddings is not better folded
        return node.operator == "Gather" and node.constant(1) is None
    if node.operator == "MaxPool":  # a constant scale is positive, so it keeps the order
        return len(node.outputs) == 1 and source.constant(1) is not None and _sees_the_image(node)
    if node.operator == "Resize":
        crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attributes["mode"] == "nearest" and not crops
    return node.operator in _MOVING


def _sees_the_image(pool: Node) -> bool:
    """A window of nothing but padding gives the type's lowest value, which differs between floats and steps."""
    taps, get = pool.attributes["kernel_shape"], pool.attributes.get
    return set(get("dilations", ())) <= {1} and all(pad < size for pad, size in zip(get("pads", ()), taps * 2))


def _undoes(quantize: Node, source: Node) -> bool:
    if not is_per_tensor(quantize) or quantize.results[0].dtype != source.operands[0].dtype:
        return False
    one, other = (
        [node.constant(1), node.constant(2) if node.input(2) else np.zeros(())] for node in (quantize, source)
    )
    return all(a is not None and b is not None and a.item() == b.item() for a, b in zip(one, other))


def _as_steps(value: Value, like: Value) -> Value:
    assert like.dtype is not None
    return Value(f"{value.name}/steps", TensorType(like.dtype, value.shape))


def _copy(conversion: Node, name: str, x: Value, y: Value) -> Node:
    return replace(conversion, name=name, inputs=[x, *conversion.inputs[1:]], outputs=[y])
