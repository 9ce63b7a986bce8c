"""In a private window, Chromium builds no graph that has a constant of over 128 MiB, as a vocabulary's table may be."""

from typing import Any

import numpy as np

from opdock.toolkit.recording import ceil_div
from opdock_webnn import MLOperand
from opdock_webnn.provider.chromium.rewriting import rewrites
from opdock_webnn.provider.translator import Translator

MOST_CONSTANT_BYTES = 128 << 20


@rewrites("gather")
def gather_by_columns(b: Translator, _: str, input: MLOperand, indices: MLOperand, axis: int) -> MLOperand | None:
    if axis == input.rank - 1 or not (pieces := _pieces(b, input, -1)):
        return None
    parts = [b.gather(piece, indices, axis=axis) for piece in pieces]
    return b.concat(parts, parts[0].rank - 1)


@rewrites("matmul")
def matmul_by_columns(builder: Translator, _: str, a: MLOperand, b: MLOperand) -> MLOperand | None:
    parts = [builder.matmul(a, piece) for piece in _pieces(builder, b, -1)]
    return builder.concat(parts, parts[0].rank - 1) if parts else None


@rewrites("gemm")
def gemm_by_columns(
    builder: Translator, _: str, a: MLOperand, b: MLOperand, c: MLOperand | None, beta: float, **options: Any
) -> MLOperand | None:
    parts = [builder.gemm(a, piece, **options) for piece in _pieces(builder, b, 0 if options["b_transpose"] else 1)]
    if not parts:
        return None
    y = builder.concat(parts, 1)
    return y if c is None or not beta else builder.add(y, builder.linear(c, alpha=beta))


def _pieces(b: Translator, x: MLOperand, axis: int) -> list[MLOperand]:
    """Empty, unless it is a constant that is too large."""
    if x not in b.known or x.byte_length <= MOST_CONSTANT_BYTES:
        return []
    most = max(MOST_CONSTANT_BYTES // (x.byte_length // x.shape[axis]), 1)
    pieces = np.array_split(b.known[x], ceil_div(x.shape[axis], most), axis)
    return [b.known_constant(np.ascontiguousarray(piece)) for piece in pieces]
