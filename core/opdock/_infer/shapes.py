"""Output shapes that onnx leaves unknown or gets wrong. A rule replaces onnx's answer."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdock._infer.elements import Elements
from opdock._infer.sizes import broadcast, broadcast_shapes, product, quotient, total, unless_zero
from opdock._ir.geometry import normalize_axis, pool_window, slice_span, sliding_window, transposed_window
from opdock._ir.graph import Node
from opdock._ir.types import Dim, Shape

_Rule = Callable[[Node, Elements], Shape | list[Shape] | None]
"""Gives the shape of all outputs, or a list with the shape of each."""
SHAPE_RULES: dict[str, _Rule] = {}

_ENDLESS = 2**63 - 1


def _rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        SHAPE_RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _shape(node: Node, index: int = 0) -> Shape | None:
    value = node.input(index)
    return value and value.shape


def _numbers(dims: Sequence[Dim]) -> list[int] | None:
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return numbers if len(numbers) == len(dims) else None


def _sizes(elements: Shape | None) -> Shape | None:
    if elements is not None and any(isinstance(size, int) and size < 0 for size in elements):
        raise ValueError("negative size")
    return elements


@_rule("Reshape")
def _reshape(node: Node, elements: Elements) -> Shape | None:
    source = _shape(node)
    target = node.attributes.get("shape") if node.version < 5 else elements.of(node.input(1))
    if target is None:
        return None
    dims: list[Dim] = list(target)
    if not node.attributes.get("allowzero"):  # a 0 copies the input's size, and any symbol may turn out to be 0
        copied = (None,) * len(dims) if source is None else source
        dims[: len(copied)] = map(unless_zero, dims, copied)
    if -1 in dims:
        axis = dims.index(-1)
        dims[axis] = None if source is None else quotient(source, dims[:axis] + dims[axis + 1 :])
    before, after = _numbers(source or (None,)), _numbers(dims)
    if before is not None and after is not None and math.prod(before) != math.prod(after):
        return None
    return _sizes(tuple(dims))


@_rule("Flatten")
def _flatten(node: Node, elements: Elements) -> Shape | None:
    source, axis = _shape(node), node.attributes["axis"]
    if source is None or abs(axis) > len(source):
        return None, None
    return product(source[:axis]), product(source[axis:])


@_rule("Concat")
def _concat(node: Node, elements: Elements) -> Shape | None:
    """The parts agree on the other axes, or the run fails.

    There the last part's symbols are taken. A cache comes first, and its own would make each layer's sizes look new.
    """
    shapes = [value.shape for value in node.operands if value.shape is not None]
    if len(shapes) < len(node.operands):
        return node.results[0].shape
    joined = normalize_axis(node.attributes.get("axis", 1), len(shapes[0]))
    return tuple(
        total(sizes) if axis == joined else next((size for size in sizes if isinstance(size, int)), sizes[-1])
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    )


@_rule("Tile")
def _tile(node: Node, elements: Elements) -> Shape | None:
    source, repeats = _shape(node), _sizes(elements.of(node.input(1)))
    if source is None or repeats is None or node.version < 6:
        return node.results[0].shape
    return tuple(map(product, zip(source, repeats, strict=True)))


@_rule("ConstantOfShape")
def _constant_of_shape(node: Node, elements: Elements) -> Shape | None:
    return _sizes(elements.of(node.input(0)))


@_rule("Expand")
def _expand(node: Node, elements: Elements) -> Shape | None:
    source, target = _shape(node), _sizes(elements.of(node.input(1)))
    return None if source is None or target is None else broadcast_shapes([source, target])


@_rule("Add", "Sub", "Mul", "Div", "Pow", "Where", "And", "Or", "Equal", "Less", "Greater")
@_rule("LessOrEqual", "GreaterOrEqual", "Max", "Min", "Mean", "Sum")
def _elementwise(node: Node, elements: Elements) -> Shape | None:
    shapes = [value.shape for value in node.operands if value.shape is not None]
    if "broadcast" in node.attributes:  # before opset 7, only the second input is stretched
        return _shape(node)
    return broadcast_shapes(shapes) if len(shapes) == len(node.operands) else None


@_rule("PRelu")
def _prelu(node: Node, elements: Elements) -> Shape | list[Shape] | None:
    return _shape(node) if node.version < 7 else _elementwise(node, elements)


@_rule("MatMul")
def _matmul(node: Node, elements: Elements) -> Shape | None:
    a, b = _shape(node), _shape(node, 1)
    return (*broadcast_shapes([a[:-2], b[:-2]]), *a[-2:-1], *b[1:][-1:]) if a and b else None


@_rule("Einsum")
def _einsum(node: Node, elements: Elements) -> Shape | None:
    """onnx takes a label's size from its first operand, though a size of 1 is stretched."""
    terms, arrow, output = node.attributes["equation"].replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for term, value in zip(terms.split(","), node.operands, strict=True):
        if (shape := value.shape) is None:
            return None
        front, _, back = term.partition("...")
        batch = broadcast_shapes([batch, shape[len(front) : len(shape) - len(back)]])
        for label, size in (*zip(front, shape), *zip(reversed(back), reversed(shape))):
            sizes[label] = broadcast(size, sizes.get(label, 1))
    if not arrow:
        output = "..." + "".join(sorted(label for label in sizes if terms.count(label) == 1))
    front, ellipsis, back = output.partition("...")
    return (*(sizes[label] for label in front), *(batch if ellipsis else ()), *(sizes[label] for label in back))


@_rule("NonZero")
def _non_zero(node: Node, elements: Elements) -> Shape | None:
    return len(_shape(node) or ()) or None, None


@_rule("Range")
def _range(node: Node, elements: Elements) -> Shape | None:
    start, limit, step = map(elements.of, node.inputs)
    count = total(limit, start) if start and limit and step == (1,) else None
    return (count,) if isinstance(count, str) or (count is not None and count >= 0) else node.results[0].shape


@_rule("Slice")
def _slice(node: Node, elements: Elements) -> Shape | None:
    source, bounds = _shape(node), elements.slice_bounds(node)
    if source is None or bounds is None:
        return source and (None,) * len(source)
    dims = list(source)
    for axis, start, end, step in bounds:
        axis = normalize_axis(axis, len(dims))
        if (numbers := _numbers((dims[axis], start, end, step))) is not None:
            dims[axis] = slice_span(*numbers).length
        elif not (start == 0 and step == 1 and end in (dims[axis], _ENDLESS)):
            dims[axis] = None
    return tuple(dims)


@_rule("AveragePool", "LpPool", "MaxPool", "Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
def _windowed(node: Node, elements: Elements) -> Shape | None:
    source, weights = _shape(node), _shape(node, 3 if node.op_type == "QLinearConv" else 1)
    if source is None:
        return weights and (None, None if node.op_type == "ConvTranspose" else weights[0], *(None for _ in weights[2:]))
    channels: Dim = source[1]
    kernel = node.attributes.get("kernel_shape")
    if "Conv" in node.op_type:
        kernel, channels = weights and _numbers(weights[2:]), weights[0] if weights else None
    if node.op_type == "ConvTranspose":
        channels = weights[1] * node.attributes["group"] if weights and isinstance(weights[1], int) else None
    if not kernel:
        return (source[0], channels, *(None for _ in source[2:]))
    # The axes are independent, so any size can stand in for one that is not known.
    sizes = [dim if isinstance(dim, int) else 2**40 for dim in source[2:]]
    slide = transposed_window if node.op_type == "ConvTranspose" else sliding_window
    window = slide(sizes, kernel, node.attributes) if "Conv" in node.op_type else pool_window(sizes, node)
    spatial = [
        after if isinstance(dim, int) else dim if (after, stride) == (before, 1) else None
        for dim, before, after, stride in zip(source[2:], sizes, window.output, window.strides)
    ]
    return (source[0], channels, *spatial)


@_rule("Resize", "Upsample")
def _resize(node: Node, elements: Elements) -> Shape | None:
    """onnx scales in float64, where 20 times float32's 1.3 falls short of 26. Kernels scale in float32."""
    source, inferred = _shape(node), node.results[0].shape
    scales = node.attributes.get("scales", node.constant(2 if node.version >= 11 else 1))
    if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return inferred and (None,) * len(inferred)  # it rounds in floats here too
    if source is None or inferred is None or scales is None or np.ndim(scales) != 1 or not len(scales):
        return inferred
    dims = list(inferred)
    for axis, scale in zip(node.attributes.get("axes") or range(len(source)), scales, strict=True):
        size = source[axis]
        dims[axis] = size if scale == 1 else int(size * np.float32(scale)) if isinstance(size, int) else None
    return _sizes(tuple(dims))


@_rule("Attention")
def _attention(node: Node, elements: Elements) -> list[Shape] | None:
    """onnx takes a size that it does not know for 0."""
    heads = (node.attributes.get(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads"))
    q, k, v = (_by_head(_shape(node, index), count) for index, count in enumerate(heads))
    keys = k[2] if node.input(4) is None else total([k[2], _by_head(_shape(node, 4), None)[2]])
    mask = () if node.input(3) is None else _shape(node, 3)
    others = [(k[0], 1, 1), (v[0], 1, 1), (None,) * 3 if mask is None else mask[:-1]]
    batch, count, queries = broadcast_shapes([q[:3], *others])
    widths = _numbers([count, v[3]])
    results = {3: (batch, queries, math.prod(widths) if widths else None), 4: (batch, count, queries, v[3])}
    y = results[len(_shape(node) or ())]
    return [y, (*k[:2], keys, k[3]), (*v[:2], keys, v[3]), (batch, count, queries, keys)]


def _by_head(shape: Shape | None, heads: int | None) -> Shape:
    if shape is not None and len(shape) == 3:
        return shape[0], heads, shape[1], quotient(shape[2:], [heads])
    return shape or (None,) * 4


@_rule("STFT")
def _stft(node: Node, elements: Elements) -> Shape | None:
    source = _shape(node)
    return (source[0] if source else None, None, None, 2)
