"""Spelled-out LayerNormalization and RMSNormalization."""

from dataclasses import dataclass

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._simplify.editor import Editor
from opdock._simplify.raising import is_raisable, other_operand, raised, scalar

_LONGEST_ONES = 1 << 16


@dataclass
class _Match:
    """`sqrt(mean(source²) + epsilon)` at first. Then it grows to take in what is around that."""

    source: Value
    axes: int
    """How many of the last axes are normalised."""
    epsilon: float
    parts: list[Node]
    scale: Value | None = None
    bias: Value | None = None

    @property
    def result(self) -> Value:
        return self.parts[-1].results[0]


def raise_normalizations(editor: Editor) -> None:
    for root in editor.nodes("Sqrt"):
        match = _root_mean_square(root, editor)
        if match is None:
            continue
        inverted, centring = _take_inverse(match, editor), _centring(match, editor)
        if inverted and centring and _take_distributed(match, centring[0], editor):
            if editor.encloses([*centring, *match.parts], match.result):
                _raise(match, centring, editor)
        elif _take_quotient(match, inverted, editor) and editor.encloses(match.parts, match.result):
            if not editor.encloses([*centring, *match.parts], match.result):
                centring = []
            match.scale = _take_parameter(match, "Mul", editor)
            match.bias = _take_parameter(match, "Add", editor) if centring else None
            _raise(match, centring, editor)


def _raise(match: _Match, centring: list[Node], editor: Editor) -> None:
    scale = match.scale or _ones(match)
    op_type, opset = ("LayerNormalization", 17) if centring else ("RMSNormalization", 23)
    inputs = [centring[0].operands[0] if centring else match.source, scale, *filter(None, [match.bias])]
    raised(editor, op_type, opset, inputs, [*centring, *match.parts], axis=-match.axes, epsilon=match.epsilon)


def _ones(match: _Match) -> Value:
    """A scale that changes nothing. It broadcasts along a size that is unknown, or too large to spell out."""
    last = (match.source.shape or (None,))[-1]
    size = last if isinstance(last, int) and last <= _LONGEST_ONES else 1
    return Value.constant(f"{match.result.name}/scale", np.ones(size, match.source.dtype))


def _root_mean_square(root: Node, editor: Editor) -> _Match | None:
    add = editor.private_producer(root.input(0), "Add")
    if add is None or not is_raisable(root.results[0]):
        return None
    for value, constant in (add.operands, add.operands[::-1]):
        mean, epsilon = editor.private_producer(value, "ReduceMean"), scalar(constant, value)
        square = mean and editor.private_producer(mean.input(0), "Pow", "Mul")
        if mean is None or square is None or epsilon is None:
            continue
        source, second = square.operands
        is_square = second is source if square.op_type == "Mul" else scalar(second, source) == 2
        if is_square and (axes := _last_axes(mean, editor)):
            return _Match(source, axes, epsilon, [square, mean, add, root])
    return None


def _last_axes(mean: Node, editor: Editor) -> int:
    """The number of axes that a ReduceMean takes, if they are the last and it keeps them. Otherwise 0."""
    axes = mean.attributes.get("axes") or editor.context.inference.elements.numbers(mean.input(1)) or ()
    from_the_end = sorted(axis if axis < 0 else axis - (mean.operands[0].rank or 0) for axis in axes)
    return len(axes) if mean.attributes["keepdims"] and from_the_end == list(range(-len(axes), 0)) else 0


def _centring(match: _Match, editor: Editor) -> list[Node]:
    """The ReduceMean and the Sub, if the source is `x - mean(x)`."""
    sub = editor.producer(match.source, "Sub")
    mean = sub and editor.producer(sub.input(1), "ReduceMean")
    if sub is None or mean is None or mean.input(0) is not sub.input(0) or _last_axes(mean, editor) != match.axes:
        return []
    return [mean, sub]


def _take_inverse(match: _Match, editor: Editor) -> bool:
    node = editor.sole_reader(match.result, "Reciprocal", "Div")
    if node is None or (node.op_type == "Div" and scalar(node.input(0), match.result) != 1):
        return False
    match.parts.append(node)
    return True


def _take_quotient(match: _Match, inverted: bool, editor: Editor) -> bool:
    node = editor.sole_reader(match.result, "Mul" if inverted else "Div")
    if node is None or (other_operand(node, match.result) if inverted else node.input(0)) is not match.source:
        return False
    match.parts.append(node)
    return True


def _take_parameter(match: _Match, op_type: str, editor: Editor) -> Value | None:
    node = editor.sole_reader(match.result, op_type)
    if node is None or not _is_parameter(value := other_operand(node, match.result), match):
        return None
    match.parts.append(node)
    return value


def _take_distributed(match: _Match, mean: Node, editor: Editor) -> bool:
    """TensorFlow's form: `x * factor + (bias - mean * factor)`, where `factor = inverse * scale`."""
    scaling = editor.sole_reader(match.result, "Mul")
    if scaling is None or editor.uses(factor := scaling.results[0]) != 2:
        return False
    products = {other_operand(node, factor): node for node in editor.readers(factor) if node.operator == "Mul"}
    of_x, of_mean = products.get(mean.operands[0]), products.get(mean.results[0])
    sub = of_mean and editor.sole_reader(of_mean.outputs[0], "Sub")
    add = sub and editor.sole_reader(sub.outputs[0], "Add")
    if not (of_x and of_mean and sub and add) or other_operand(add, sub.results[0]) is not of_x.outputs[0]:
        return False
    scale, bias = other_operand(scaling, match.result), sub.operands[0]
    if sub.inputs[1] is not of_mean.outputs[0] or {scale, bias} & {mean.results[0], match.source}:
        return False
    if not (_is_parameter(scale, match) and _is_parameter(bias, match)):
        return False
    match.scale, match.bias = scale, bias
    match.parts += [scaling, of_x, of_mean, sub, add]
    return True


def _is_parameter(value: Value, match: _Match) -> bool:
    """Whether a value is sure to have one element for each of those that are normalised together."""
    shape, source = value.shape, match.source.shape
    if shape is None or source is None or not match.axes <= len(shape) <= len(source):
        return False
    return shape[-match.axes :] == source[-match.axes :] and set(shape[: -match.axes]) <= {1}
