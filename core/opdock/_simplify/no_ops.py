"""Nodes that give back their input."""

from opdock._ir.graph import Node, Value
from opdock._ir.traits import is_deterministic
from opdock._ir.types import Shape, is_narrow_float
from opdock._simplify.editor import Editor
from opdock._simplify.raising import scalar

_CASTS = ("Cast", "CastLike")
_SHAPE_CHANGERS = ("Flatten", "Reshape", "Squeeze", "Tile")
_WITH_NEUTRAL_ONE = ("And", "Div", "Mul")
_OTHERS = ("Concat", "Dropout", "Expand", "Identity", "Pad", "Slice")


def drop_no_ops(editor: Editor) -> None:
    for node in editor.nodes(*_CASTS, *_SHAPE_CHANGERS, *_WITH_NEUTRAL_ONE, *_OTHERS):
        result, *others = node.results
        source = _unchanged_input(node, result, editor)
        if source is not None and not any(map(editor.uses, others)):
            editor.alias(result, source)


def _unchanged_input(node: Node, result: Value, editor: Editor) -> Value | None:
    elements = editor.context.inference.elements
    source = node.operands[0] if node.operands else None
    if source is None:
        return None
    same_shape = source.shape is not None and source.type == result.type
    match node.op_type:
        case "Identity":
            same = True
        case "Dropout":
            same = is_deterministic(node)
        case "Cast" | "CastLike":
            same = source.dtype is not None and source.dtype == result.dtype and _is_exact_in_its_type(source, editor)
        case "Div":
            same = scalar(node.input(1), source) == 1
        case "And" | "Mul":
            return next((x for x, other in (node.operands, node.operands[::-1]) if scalar(other, x) == 1), None)
        case "Concat":
            return _only_filled_part(node)
        case "Expand":
            same = same_shape and _always_broadcasts(elements.of(node.input(1)), source.shape or ())
        case "Pad":
            pads = node.attributes.get("pads") or elements.numbers(node.input(1))
            same = same_shape and pads is not None and not any(pads)
        case "Slice":
            bounds = elements.slice_bounds(node) if same_shape else None
            same = bounds is not None and all(step == 1 for *_, step in bounds)
        case _:
            same = same_shape
    return source if same else None


def _is_exact_in_its_type(value: Value, editor: Editor) -> bool:
    """float16 is computed in float32 until a Cast rounds it, and a Cast to float8 saturates infinities."""
    if value.dtype is None or not is_narrow_float(value.dtype):
        return True
    return value.dtype.itemsize == 2 and editor.producer(value, *_CASTS) is not None


def _only_filled_part(concat: Node) -> Value | None:
    """The other parts must be sure to be empty, and to fit, or the run has an error to report."""
    whole, axis = concat.results[0].shape, concat.attributes.get("axis", 1)
    if whole is None or not -len(whole) <= axis < len(whole):
        return None
    empty = list(whole)
    empty[axis] = 0
    filled = [part for part in concat.operands if part.shape != tuple(empty)]
    return filled[0] if len(filled) == 1 and filled[0].shape == whole else None


def _always_broadcasts(target: Shape | None, source: Shape) -> bool:
    """A known size stays what it is beside an unknown one, but the run must still refuse one that differs."""
    return target is not None and all(
        wanted in (1, size) or not isinstance(size, int) for wanted, size in zip(reversed(target), reversed(source))
    )
