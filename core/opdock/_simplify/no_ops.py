"""Nodes that give back their input."""

from opdock._infer.elements import Elements
from opdock._ir.graph import Node, Value
from opdock._ir.traits import is_deterministic
from opdock._ir.types import dtype_name
from opdock._simplify.editor import Editor

_SHAPE_CHANGERS = ("Expand", "Flatten", "Reshape", "Squeeze", "Tile")


def drop_no_ops(editor: Editor) -> None:
    for node in editor.nodes("Cast", "CastLike", "Concat", "Dropout", "Identity", "Pad", "Slice", *_SHAPE_CHANGERS):
        result, *others = node.results
        source = _unchanged_input(node, result, editor.context.inference.elements)
        if source is not None and not any(map(editor.uses, others)):
            editor.alias(result, source)


def _unchanged_input(node: Node, result: Value, elements: Elements) -> Value | None:
    source = node.operands[0] if node.operands else None
    if source is None:
        return None
    same_shape = source.shape is not None and source.type == result.type
    match node.op_type:
        case "Identity":
            same = True
        case "Dropout":
            same = is_deterministic(node)
        case "Cast" | "CastLike":  # a cast to float8 saturates infinities
            same = (
                source.dtype is not None and source.dtype == result.dtype and "float8" not in dtype_name(source.dtype)
            )
        case "Concat":
            return next((value for value in node.operands if _is_all_of(value, result)), None)
        case "Pad":
            pads = node.attributes.get("pads") or elements.numbers(node.input(1))
            same = same_shape and pads is not None and not any(pads)
        case "Slice":
            bounds = elements.slice_bounds(node) if same_shape else None
            same = bounds is not None and all(step == 1 for *_, step in bounds)
        case _:
            same = same_shape
    return source if same else None


def _is_all_of(part: Value, whole: Value) -> bool:
    return part.shape is not None and part.type == whole.type
