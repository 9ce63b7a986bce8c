"""BatchNormalization, and arithmetic with one constant for each channel, move into a convolution's weights."""

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._ir.types import Array
from opdock._simplify.editor import Editor, names_of

_Affine = tuple[Array | float, Array | float]
"""For each channel, a factor and then an offset."""

_LARGEST_FACTOR = 2**16
"""A larger one could make products overflow that cancel in the model."""


def fold_channel_scaling(editor: Editor) -> None:
    with np.errstate(all="ignore"):
        for conv in editor.nodes("Conv", "ConvTranspose"):
            weights, dtype = conv.constant(1), conv.operands[1].dtype
            # Narrower weights would lose digits in being rounded again.
            if weights is not None and weights.ndim > 2 and weights.size and dtype in (np.float32, np.float64):
                _fold_readers(conv, weights, editor)


def _fold_readers(conv: Node, weights: Array, editor: Editor) -> None:
    groups = conv.attributes["group"]
    if groups < 1 or len(weights) % groups:
        return
    channels = len(weights) if conv.op_type == "Conv" else weights.shape[1] * groups
    bias = conv.constant(2) if conv.input(2) else np.zeros(channels)
    if bias is None or bias.shape != (channels,):
        return
    factor, offset, folded, result = np.ones(channels), bias.astype(np.float64), [], conv.results[0]
    while reader := editor.sole_reader(result, "BatchNormalization", "Add", "Sub", "Mul", "Div"):
        step = _as_affine(reader, result, channels, weights.ndim)
        if step is None:
            break
        after = factor * step[0], offset * step[0] + step[1]
        if not (np.abs(after[0]) <= _LARGEST_FACTOR).all() or not np.isfinite(after[1].astype(weights.dtype)).all():
            break
        (factor, offset), result = after, reader.results[0]
        folded.append(reader)
    if not folded:
        return
    original = conv.operands[1]
    if (factor != 1).any():
        try:
            with np.errstate(over="raise", under="raise"):
                scaled = _scaled(conv, weights, factor.astype(weights.dtype))
        except FloatingPointError:
            return
        conv.inputs[1] = Value.constant(f"{result.name}/weights", scaled)
        if editor.uses(original) == 1 and original not in editor.inputs:
            original.const = None  # or the model would hold all of its weights twice
    conv.inputs[2:] = [Value.constant(f"{result.name}/bias", offset.astype(weights.dtype))]
    conv.outputs = [result]
    conv.origins += names_of(*folded)
    for node in folded:
        editor.replace(node)


def _scaled(conv: Node, weights: Array, factor: Array) -> Array:
    if conv.op_type == "Conv":
        return weights * factor.reshape(-1, *(1,) * (weights.ndim - 1))
    groups = conv.attributes["group"]
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    return (grouped * factor.reshape(groups, 1, -1, 1)).reshape(weights.shape)


def _as_affine(node: Node, source: Value, channels: int, rank: int) -> _Affine | None:
    if node.op_type == "BatchNormalization":
        return _batch_normalization(node, channels)
    first = node.inputs[0] is source
    constant = node.constant(1 if first else 0)
    if constant is None or constant.ndim > rank:
        return None
    aligned = (1,) * (rank - constant.ndim) + constant.shape
    if constant.size not in (1, channels) or constant.size != aligned[1]:
        return None
    values = constant.reshape(-1).astype(np.float64)
    match node.op_type:
        case "Add":
            return 1.0, values
        case "Sub":
            return (1.0, -values) if first else (-1.0, values)
        case "Mul":
            return values, 0.0
    return (1 / values, 0.0) if first else None


def _batch_normalization(node: Node, channels: int) -> _Affine | None:
    if node.attributes.get("training_mode") or len(node.outputs) > 1:
        return None
    arrays = [node.constant(index) for index in range(1, 5)]
    usable = [array.astype(np.float64) for array in arrays if array is not None and array.shape == (channels,)]
    if len(usable) < len(arrays):
        return None
    scale, bias, mean, variance = usable
    factor = scale / np.sqrt(variance + node.attributes["epsilon"])
    return factor, bias - mean * factor
