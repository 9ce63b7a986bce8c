"""Pooling over regions of interest."""

from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import filter_taps
from opdock_numpy.blocking import blocks
from opdock_numpy.nn.interpolation import Taps
from opdock_numpy.registry import arithmetic

_MOST_SAMPLES = 1 << 14  # along one side of a region: no image is that large, so its corners are garbage


@arithmetic("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    mode = mode.lower()
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise ValueError(f"unknown mode {mode!r} or coordinate_transformation_mode {coordinate_transformation_mode!r}")
    bins = output_height, output_width
    _check_regions(x, rois, images, bins)
    shifted = coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - (0.5 if shifted else 0)
    starts, sides = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    steps = (sides if shifted else np.maximum(sides, 1)) / np.array(bins, x.dtype)
    counts = np.full(steps.shape, sampling_ratio) if sampling_ratio > 0 else np.ceil(steps)
    if (counts * bins > max(_MOST_SAMPLES, 2 * max(x.shape[2:]))).any():
        raise ValueError("a region needs far more samples than the image has pixels")
    pixels = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    y = np.zeros((len(rois), *bins, x.shape[1]), x.dtype)
    for grid in np.unique(counts[(counts > 0).all(1)], axis=0).astype(int).tolist() if x.size else ():
        alike = np.flatnonzero((counts == grid).all(1))
        for block in blocks(len(alike), 4 * grid[0] * grid[1] * y[0].size):
            chosen = alike[block]
            (rows, down), (columns, across) = (
                _bin_taps(starts[chosen, axis], steps[chosen, axis], bins[axis], grid[axis], x.shape[2 + axis])
                for axis in (0, 1)
            )
            # [region, bin row, its taps, bin column, its taps, channel]
            terms = pixels[images[chosen].reshape(-1, 1, 1, 1, 1), rows[..., None, None], columns[:, None, None]]
            terms *= (down[..., None, None] * across[:, None, None])[..., None]
            y[chosen] = terms.max((2, 4)) if mode == "max" else terms.sum((2, 4)) / (grid[0] * grid[1])
    return np.moveaxis(y, -1, 1)


@arithmetic("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float) -> Array:
    if rois.ndim != 2 or rois.shape[1] != 5 or len(pooled_shape) != 2:
        raise ValueError("each region must be an image's index and two corners, and pooled_shape two sizes")
    images = rois[:, 0].astype(np.int64)
    _check_regions(x, rois[:, 1:], images, pooled_shape)
    scaled = rois[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    y = np.empty((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for result, image, (left, top, right, bottom) in zip(y, images, corners):
        rows = _bin_maxima(x[image].swapaxes(0, 1), top, bottom, pooled_shape[0])
        result[:] = _bin_maxima(rows.transpose(2, 1, 0), left, right, pooled_shape[1]).transpose(1, 2, 0)
    return y


def _check_regions(x: Array, corners: Array, images: Array, bins: Sequence[int]) -> None:
    if x.ndim != 4 or images.ndim != 1 or corners.shape != (len(images), 4) or min(bins) < 1:
        raise ValueError("expected images [N, C, H, W], an image and four coordinates for each region, and some bins")
    if not np.isfinite(corners).all():
        raise ValueError("the corners of a region must be finite")
    if ((images < 0) | (images >= len(x))).any():
        raise IndexError(f"a region's batch index is out of range for {len(x)} images")


def _bin_taps(starts: Array, steps: Array, bins: int, samples: int, length: int) -> Taps:
    """[region, bin, 2 * samples]: the pixels on one axis that each bin reads, and their weights."""
    within = (np.arange(samples, dtype=steps.dtype) + 0.5) * steps[:, None] / samples
    positions = (starts[:, None] + np.arange(bins, dtype=steps.dtype) * steps[:, None])[..., None] + within[:, None]
    indices, weights = filter_taps(positions.clip(0, length - 1), "linear")
    weights *= (positions >= -1) & (positions <= length)
    return np.concatenate(indices.clip(0, length - 1), -1), np.concatenate(weights, -1)


def _bin_maxima(x: Array, first: float, last: float, bins: int) -> Array:
    """The maxima over equal parts of a run of the first axis. A part that is outside gives 0."""
    bounds = np.arange(bins + 1, dtype=x.dtype) * (max(last - first + 1, 1) / x.dtype.type(bins))
    starts, stops = ((first + edge).clip(0, len(x)).astype(int) for edge in (np.floor(bounds), np.ceil(bounds[1:])))
    return np.stack([x[a:b].max(0) if a < b else np.zeros(x.shape[1:], x.dtype) for a, b in zip(starts, stops)])
