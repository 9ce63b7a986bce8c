"""Matrix products and normalisations.

A normalisation is done in float32, since float16 holds neither a small epsilon nor the square of 256.
"""

import math

from opdock.plugin import Node
from opdock.toolkit import normalize_axis
from opdock_webnn import MLOperand
from opdock_webnn.api.operators.checks import shaped, stretches_to
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator


@kernel("MatMul")
def matmul(b: Translator, x: MLOperand, y: MLOperand) -> MLOperand:
    """WebNN multiplies no vectors."""
    product = b.matmul(
        b.shaped(x, (1, *x.shape)) if x.rank == 1 else x, b.shaped(y, (*y.shape, 1)) if y.rank == 1 else y
    )
    return b.shaped(product, (*product.shape[:-2], *x.shape[-2:-1], *y.shape[1:][-1:]))


@kernel("Gemm")
def gemm(
    b: Translator,
    x: MLOperand,
    y: MLOperand,
    c: MLOperand | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> MLOperand:
    if (alpha, beta) != (1, 1):  # float16 may hold neither them nor the product before it is scaled
        x, y, c = b.widened(x), b.widened(y), b.widened(c)
    return b.gemm(x, y, c=c, alpha=alpha, beta=beta, a_transpose=bool(transA), b_transpose=bool(transB))


def _infers(node: Node) -> str | None:
    trains = node.attributes.get("training_mode") or len(node.outputs) > 1
    return "WebNN does not train" if trains else None if node.attributes.get("spatial", 1) else "spatial is 0"


@kernel("BatchNormalization", since=7, where=_infers)
def batch_normalization(b: Translator, x: MLOperand, *parameters: MLOperand, epsilon: float) -> MLOperand:
    scale, bias, mean, variance = (b.widened(each) for each in parameters)
    rows = b.shaped(b.widened(x), (*x.shape, 1) if x.rank == 1 else x.shape)
    return b.shaped(b.batch_normalization(rows, mean, variance, scale=scale, bias=bias, epsilon=epsilon), x.shape)


@kernel("InstanceNormalization")
def instance_normalization(
    b: Translator, x: MLOperand, scale: MLOperand, bias: MLOperand, *, epsilon: float
) -> MLOperand:
    x, scale, bias = b.widened(x), b.widened(scale), b.widened(bias)
    image = x if x.rank == 4 else b.shaped(x, (*x.shape[:2], 1, math.prod(x.shape[2:])))
    return b.shaped(b.instance_normalization(image, scale=scale, bias=bias, epsilon=epsilon), x.shape)


@kernel("GroupNormalization", since=21)
def group_normalization(
    b: Translator, x: MLOperand, scale: MLOperand, bias: MLOperand, *, epsilon: float, num_groups: int
) -> MLOperand:
    x, scale, bias = b.widened(x), b.widened(scale), b.widened(bias)
    shaped(x.shape[1:2], scale=scale, bias=bias)
    groups = b.shaped(x, (x.shape[0], num_groups, x.shape[1] // num_groups * math.prod(x.shape[2:])))
    y = b.shaped(b.layer_normalization(groups, axes=[2], epsilon=epsilon), x.shape)
    return b.add(b.mul(y, b.along(scale, 1, x.rank)), b.along(bias, 1, x.rank))


@kernel("LayerNormalization", since=17)
def layer_normalization(
    b: Translator,
    x: MLOperand,
    scale: MLOperand,
    bias: MLOperand | None = None,
    *,
    axis: int,
    epsilon: float,
    node: Node,
) -> list[MLOperand]:
    x, scale, bias = b.widened(x), b.widened(scale), b.widened(bias)
    axes = range(normalize_axis(axis, x.rank), x.rank)
    if all(each is None or each.shape == x.shape[axes.start :] for each in (scale, bias)):
        y = b.layer_normalization(x, scale=scale, bias=bias, axes=axes, epsilon=epsilon)
    else:
        y = b.mul(b.layer_normalization(x, axes=axes, epsilon=epsilon), scale)
        y = y if bias is None else b.add(y, bias)
        stretches_to(y.shape, x.shape)
    if len(node.outputs) == 1:
        return [y]
    first = b.cut(x, dict.fromkeys(axes, range(1)))
    near_zero = b.sub(x, first)  # or the mean's rounding would count as variance
    offset = b.reduce_mean(near_zero, axes=axes, keep_dimensions=True)
    mean = b.reduce_mean(x, axes=axes, keep_dimensions=True)
    return [y, mean, b.reciprocal(_root_mean_square(b, b.sub(near_zero, offset), axes, epsilon))]


@kernel("RMSNormalization", "T V")
def rms_normalization(b: Translator, x: MLOperand, scale: MLOperand, *, axis: int, epsilon: float) -> MLOperand:
    wide = b.widened(x)
    y = b.div(wide, _root_mean_square(b, wide, range(normalize_axis(axis, x.rank), x.rank), epsilon))
    stretches_to(scale.shape, x.shape)
    return b.mul(y, b.widened(scale))


def _root_mean_square(b: Translator, x: MLOperand, axes: range, epsilon: float) -> MLOperand:
    return b.sqrt(b.add(b.reduce_mean(b.mul(x, x), axes=axes, keep_dimensions=True), b.scalar(epsilon, x)))


@kernel("LRN")
def local_response(b: Translator, x: MLOperand, *, alpha: float, beta: float, bias: float, size: int) -> MLOperand:
    """The mean over neighbouring channels is a pool, with the channels as the height."""
    wide = b.widened(x)
    squares = b.reshape(b.mul(wide, wide), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    padded = b.pad(squares, [0, 0, (size - 1) // 2, 0], [0, 0, size // 2, 0])
    means = b.reshape(b.average_pool2d(padded, window_dimensions=[size, 1]), x.shape)
    return b.div(wide, b.pow(b.linear(means, alpha=alpha, beta=bias), b.scalar(beta, wide)))
