"""Window functions and the mel filter bank."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import arithmetic, kernel


@kernel("HannWindow")
def hann_window(size: Array, *, periodic: int) -> Array:
    return _cosine_sum(size, periodic, 0.5, -0.5)


@kernel("HammingWindow")
def hamming_window(size: Array, *, periodic: int, alpha: float = 25 / 46, beta: float = 21 / 46) -> Array:
    """The defaults here are the fixed coefficients of the versions that have no such attributes."""
    return _cosine_sum(size, periodic, alpha, -beta)


@kernel("BlackmanWindow")
def blackman_window(size: Array, *, periodic: int) -> Array:
    return _cosine_sum(size, periodic, 0.42, -0.5, 0.08)


def _cosine_sum(size: Array, periodic: int, *coefficients: float) -> Array:
    count = size.item()
    if count < 0:
        raise ValueError(f"the size {count} is negative")
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    return np.cos(np.outer(angles, range(len(coefficients)))) @ coefficients


@arithmetic("MelWeightMatrix")
def mel_weight_matrix(bands: Array, dft_length: Array, sample_rate: Array, lower: Array, upper: Array) -> Array:
    """Triangles with their corners on whole frequency bins, evenly spaced in mels."""
    count, length, rate = bands.item(), dft_length.item(), sample_rate.item()
    if count < 0 or length < 1 or rate < 1:
        raise ValueError("num_mel_bins, dft_length and sample_rate must be positive")
    bins = np.arange(length // 2 + 1)[:, None]
    if not 0 <= lower.item() <= upper.item() < len(bins) * rate / (length + 1):
        raise ValueError(f"the edges, {lower.item()} and {upper.item()} Hz, must rise within half of the sample rate")
    low, high = (2595 * np.log10(1 + edge.item() / 700) for edge in (lower, upper))
    hertz = 700 * (10 ** (np.linspace(low, high, count + 2, endpoint=False) / 2595) - 1)
    corners = (length + 1) * hertz // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0))
