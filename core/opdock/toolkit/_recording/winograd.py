"""When Winograd's method is as good as a direct convolution.

Its error follows the largest value of a whole tile, where a direct convolution's follows that of one window.
"""

import numpy as np

from opdock._ir.types import Array

_SAMPLE, _FEW_MAGNITUDES = 4096, 8
_LEAST_SCALE, _LARGEST_WEIGHT = 1e-6, 1e30


def winograd_scales(weights: Array) -> Array | None:
    """For [column, channel, 3, 3], how much each channel weighs, or None if the weights need a direct convolution.

    Those are weights that count or mask, whose results are expected to be exact, and any that are not finite.
    """
    magnitudes = np.abs(weights, dtype=np.float32).reshape(*weights.shape[:2], -1)
    scales = magnitudes.max(0).max(1)
    sample = magnitudes.flat[:: magnitudes.size // _SAMPLE | 1]
    if not scales.max() < _LARGEST_WEIGHT or len(np.unique(sample)) <= _FEW_MAGNITUDES or _masks(magnitudes):
        return None
    return np.maximum(scales, _LEAST_SCALE)


def _masks(magnitudes: Array) -> bool:
    """Whether filters leave out whole taps or channels. Pruning and quantising scatter their zeros instead."""
    if np.count_nonzero(magnitudes) > 0.9 * magnitudes.size:
        return False
    used = magnitudes[magnitudes.any((1, 2))] != 0
    return bool(used.any(1).mean() < 0.9 or used.any(2).mean() < 0.6)
