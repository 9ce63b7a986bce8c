"""Functions that Chromium gets wrong for large, infinite or NaN arguments."""

import math
from typing import Any

import numpy as np

from opdock_webnn import MLOperand
from opdock_webnn.api.operands import FLOATS, Sizes
from opdock_webnn.provider.chromium.rewriting import rewrites
from opdock_webnn.provider.kernels.quantization import spelled_quantize
from opdock_webnn.provider.translator import Translator

_MOST_RANK = 5
"""Of a comparison and a where."""


@rewrites("exp", "log", "sqrt")
def keep_infinity_and_nan(b: Translator, method: str, input: MLOperand) -> MLOperand:
    """Its exp(NaN) is 0, its log of infinity or NaN is about 88, and its sqrt of infinity is NaN."""
    x = input if input.rank <= _MOST_RANK else b.reshape(input, [math.prod(input.shape)])
    return b.where(b.lesser(x, b.scalar(math.inf, x)), getattr(b, method)(x), x)


@rewrites("max", "min")
def keep_nan(builder: Translator, method: str, a: MLOperand, b: MLOperand) -> MLOperand | None:
    """It gives `b` where either is NaN."""
    return builder.where(builder.is_nan(a), a, getattr(builder, method)(a, b)) if a.data_type in FLOATS else None


@rewrites("softplus")
def softplus(b: Translator, _: str, input: MLOperand) -> MLOperand:
    """Its exponential overflows, so that no result exceeds 88.4."""
    x = b.reshape(b.widened(input), [math.prod(input.shape)])
    return b.add(b.relu(x), b.softplus(b.neg(b.abs(x))))


@rewrites("reduce_log_sum_exp")
def log_sum_exp(b: Translator, _: str, input: MLOperand, axes: Sizes, **described: Any) -> MLOperand:
    """Its exponentials overflow or vanish, since it does not take out the largest term."""
    largest = b.reduce_max(input, axes=axes, keep_dimensions=True)
    flat = b.reshape(largest, [math.prod(largest.shape)])
    shift = b.reshape(b.where(b.is_infinite(flat), b.scalar(0, flat), flat), largest.shape)
    return b.add(b.log(b.reduce_sum(b.exp(b.sub(input, shift)), axes=axes, keep_dimensions=True)), shift)


@rewrites("reduce_l2", "reduce_log_sum")
def function_of_sum(b: Translator, method: str, input: MLOperand, **options: Any) -> MLOperand | None:
    """They end in its faulty sqrt and log."""
    if input.data_type not in FLOATS:
        return None
    return (
        b.sqrt(b.reduce_sum_square(input, **options))
        if method == "reduce_l2"
        else b.log(b.reduce_sum(input, **options))
    )


@rewrites("layer_normalization", "instance_normalization")
def normalize_near_zero(b: Translator, method: str, input: MLOperand, **options: Any) -> MLOperand:
    """Far from zero, the rounding of its mean swamps the variance. Subtracting an element changes nothing else."""
    first = input
    for axis in options.get("axes", (2, 3)):
        first = b.gather(first, b.indices(np.zeros(1)), axis=axis)
    return getattr(b, method)(b.sub(input, first), **options)


@rewrites("triangular")
def triangular(b: Translator, _: str, input: MLOperand, upper: bool, diagonal: int) -> MLOperand | None:
    """It multiplies by 0 and 1, which makes NaN of the -inf in an attention mask."""
    if input.data_type not in FLOATS:
        return None
    *batch, height, width = input.shape
    columns, borders = b.indices(np.arange(width)), b.indices(np.arange(height)[:, None] + diagonal)
    kept = b.greater_or_equal(columns, borders) if upper else b.lesser_or_equal(columns, borders)
    return b.where(kept, b.shaped(input, (math.prod(batch), height, width)), b.scalar(0, input))


@rewrites("quantize_linear")
def quantize(b: Translator, _: str, input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> MLOperand:
    """It may crash the tab, as `litert.check` describes, and with a scale for each channel it makes 0 of infinity."""
    return spelled_quantize(b, input, scale, zero_point)
