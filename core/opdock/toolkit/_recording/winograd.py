"""The weights of Winograd's F(4x4, 3x3), and when that method is as good as a direct convolution.

Its error follows the largest value of a whole tile, where a direct convolution's follows that of one window.
"""

import numpy as np

from opdock._ir.types import Array
from opdock.toolkit._recording.weights import Convolution

POINTS = 0.625, 1.5
"""The polynomials are sampled at 0, at these with both signs, and at infinity. They round less than 1 and 2."""
WIDEST_RANGE = 64.0
"""How many times a tile's largest value may exceed that of one of its windows."""
LARGEST_VALUE = 1e30
"""The transforms of larger ones could overflow."""

_SAMPLE, _FEW_MAGNITUDES = 4096, 8
_LEAST_SCALE = 1e-6


def transformed(weights: Array) -> Array:
    """[column, channel, 3, 3] as [position, channel, column]."""
    points = np.array([0, *(sign * point for point in POINTS for sign in (1, -1))])
    lagrange = (points[:, None] - points + np.eye(len(points))).prod(1)
    sample = np.vstack([np.vander(points, 3, increasing=True) / lagrange[:, None], [0, 0, 1]])
    taps = np.ascontiguousarray(weights.reshape(*weights.shape[:2], 9).transpose(1, 2, 0), np.float32)
    # A small product for each channel, since a large one would set BLAS's threads spinning.
    return (np.kron(sample, sample).astype(np.float32) @ taps).swapaxes(0, 1)


def channel_scales(weights: Array, layer: Convolution) -> Array | None:
    """How much each channel weighs, or None if the layer needs a direct convolution.

    So do weights that count or mask, whose results are expected to be exact, and any that are not finite.
    """
    if weights.shape[2:] != (3, 3) or layer.groups != 1 or not layer.is_dense:
        return None
    magnitudes = np.abs(weights, dtype=np.float32).reshape(*weights.shape[:2], -1)
    scales = magnitudes.max(0).max(1)
    sample = magnitudes.flat[:: magnitudes.size // _SAMPLE | 1]
    if not scales.max() < LARGEST_VALUE or len(np.unique(sample)) <= _FEW_MAGNITUDES or _masks(magnitudes):
        return None
    return np.maximum(scales, _LEAST_SCALE)


def _masks(magnitudes: Array) -> bool:
    """Whether filters leave out whole taps or channels. Pruning and quantising scatter their zeros instead."""
    if np.count_nonzero(magnitudes) > 0.9 * magnitudes.size:
        return False
    used = magnitudes[magnitudes.any((1, 2))] != 0
    return bool(used.any(1).mean() < 0.9 or used.any(2).mean() < 0.6)
