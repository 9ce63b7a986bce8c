"""Gathers, scatters and padding that Chromium lacks or gets wrong."""

import math
from typing import Any

import numpy as np

from opdock_webnn import MLOperand
from opdock_webnn.api.operands import Sizes
from opdock_webnn.provider.chromium.rewriting import rewrites
from opdock_webnn.provider.translator import Translator


@rewrites("gather_elements")
def gather_elements(b: Translator, _: str, input: MLOperand, indices: MLOperand, axis: int) -> MLOperand | None:
    """It takes only constant indices."""
    return None if indices in b.known else b.gather(_flat(b, input), _offsets(b, input.shape, indices, axis))


@rewrites("scatter_elements")
def scatter_elements(
    b: Translator, _: str, input: MLOperand, indices: MLOperand, updates: MLOperand, axis: int
) -> MLOperand:
    """It takes only constant indices, and makes a scatterND of them."""
    offsets = _offsets(b, input.shape, indices, axis)
    column = b.indices(b.known[offsets][:, None]) if offsets in b.known else b.reshape(offsets, (*offsets.shape, 1))
    return b.scatter_nd(_flat(b, input), column, _flat(b, updates))


@rewrites("scatter_nd")
def scatter_once(b: Translator, _: str, input: MLOperand, indices: MLOperand, updates: MLOperand) -> MLOperand | None:
    """It adds up the updates of an index that repeats, where the other providers keep the last."""
    if indices not in b.known:
        return None
    depth = indices.shape[-1]
    rows = b.known[indices].reshape(-1, depth) % input.shape[:depth]
    distinct, from_end = np.unique(rows[::-1], axis=0, return_index=True)
    if len(distinct) == len(rows):
        return None
    last = b.gather(b.shaped(updates, (len(rows), *input.shape[depth:])), b.indices(len(rows) - 1 - from_end))
    return b.scatter_nd(input, b.indices(distinct), last)


@rewrites("pad")
def pad_with_edges(
    b: Translator, _: str, input: MLOperand, beginning_padding: Sizes, ending_padding: Sizes, mode: str, **unused: Any
) -> MLOperand | None:
    """It has no mode "edge"."""
    if mode != "edge":
        return None
    for axis, (before, size, after) in enumerate(zip(beginning_padding, input.shape, ending_padding)):
        if before or after:
            input = b.gather(input, b.indices(np.arange(-before, size + after).clip(0, size - 1)), axis=axis)
    return input


def _flat(b: Translator, x: MLOperand) -> MLOperand:
    return b.shaped(x, [math.prod(x.shape)])


def _offsets(b: Translator, shape: Sizes, indices: MLOperand, axis: int) -> MLOperand:
    """Where in a flattened tensor of that shape each index points, as a vector."""
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    starts, within = np.arange(outer).reshape(-1, 1, 1) * length * inner, np.arange(inner)
    if indices in b.known:
        return b.indices((starts + b.known[indices].reshape(outer, -1, inner) % length * inner + within).ravel())
    given = b.shaped(b.indices(indices), (outer, indices.shape[axis], inner))
    counted = b.where(b.lesser(given, b.scalar(0, given)), b.add(given, b.scalar(length, given)), given)
    return _flat(b, b.add(b.add(b.mul(counted, b.scalar(inner, given)), b.indices(starts)), b.indices(within)))
