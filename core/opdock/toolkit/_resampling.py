"""Where Resize and Upsample read: for each axis, the neighbours of each new position and their weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from opdock._ir.geometry import distinct_axes
from opdock._ir.types import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Resampling:
    """The change to one axis: `y[i] = sum(weights[t, i] * x[indices[t, i]] for t in taps)`."""

    axis: int
    indices: Array
    """All within the axis."""
    weights: Array | None
    """None for the nearest neighbour, which has one tap."""
    outside: Array | None
    """When cropping, which positions get the extrapolation value once all axes are done."""


@dataclass(frozen=True)
class _Axis:
    index: int
    length: int
    resized: int
    scale: Fraction
    start: float = 0.0
    end: float = 1.0

    def sources(self, transformation: str) -> Array:
        """Where each element of the result lies in the input."""
        x, last = np.arange(self.resized, dtype=np.float64), self.length - 1
        centers = (x + 0.5) * self.scale.denominator / self.scale.numerator
        match transformation:
            case "half_pixel":
                return centers - 0.5
            case "half_pixel_symmetric":
                return centers - 0.5 + float((self.length - self.resized / self.scale) / 2)
            case "pytorch_half_pixel":
                return centers - 0.5 if self.resized > 1 else x
            case "tf_half_pixel_for_nn":
                return centers
            case "asymmetric":
                return x * self.scale.denominator / self.scale.numerator
            case "align_corners":
                return x * last / (self.resized - 1) if self.resized > 1 else x
            case "tf_crop_and_resize":
                x, steps = (x, self.resized - 1) if self.resized > 1 else (x + 1, 2)
                return (self.start * (steps - x) + self.end * x) * last / steps
        raise ValueError(f"unknown coordinate_transformation_mode {transformation!r}")


def resize_plan(
    shape: Sequence[int],
    attributes: Mapping[str, Any],
    scales: Array | None,
    sizes: Array | None = None,
    roi: Array | None = None,
) -> tuple[tuple[int, ...], list[Resampling]]:
    """The result's shape, and the steps to it in the cheapest order. An empty result has no steps.

    Before Resize 11 the standard leaves the sampling open, and this is onnxruntime's.
    """
    transformation = attributes.get("coordinate_transformation_mode", "asymmetric")
    crop = transformation == "tf_crop_and_resize"
    chosen = distinct_axes(attributes.get("axes") or range(len(shape)), len(shape))
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    axes = _axes(shape, chosen, roi if crop else None, scales, sizes, policy)
    result = tuple({axis.index: axis.resized for axis in axes}.get(index, size) for index, size in enumerate(shape))
    if not math.prod(result):
        return result, []
    np.empty(result, np.bool_)  # a result too large for memory fails here, before any work
    steps = []
    # Shrink first and grow last, so that the slow gather along the last axis has the least to do.
    for axis in sorted(axes, key=lambda axis: (axis.scale > 1, -axis.index if axis.scale > 1 else axis.index)):
        # As in onnxruntime, the batch and channel axes of an image are cropped only if they are also scaled.
        if axis.scale == 1 and ((axis.start, axis.end) == (0, 1) or (len(shape) > 3 and axis.index < 2)):
            continue
        sources = axis.sources(transformation)
        indices, weights = _neighbours(axis, sources, attributes)
        outside = (sources < 0) | (sources > axis.length - 1) if crop else None
        steps.append(Resampling(axis.index, indices.clip(0, axis.length - 1), weights, outside))
    return result, steps


def filter_taps(positions: Array, mode: str, *, cubic_a: float = -0.75, stretch: float = 1.0) -> tuple[Array, Array]:
    """The neighbours of each position under a "linear" or "cubic" filter that is `stretch` times as wide as usual.

    Returns indices and weights, with the neighbours on the first axis. The indices may be out of range.
    """
    if mode not in ("linear", "bilinear", "cubic", "bicubic"):
        raise ValueError(f"unknown mode {mode!r}")
    cubic = mode.endswith("cubic")
    reach = math.ceil(stretch * (1 + cubic))
    offsets = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * positions.ndim)
    before = np.floor(positions)
    d = np.abs(offsets.astype(positions.dtype) - (positions - before)) / stretch
    if cubic:
        near, far = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1, cubic_a * (d - 1) * (d - 2) ** 2
        weights = np.where(d <= 1, near, np.where(d >= 2, 0, far))
    else:
        weights = np.maximum(1 - d, 0)
    return to_index(before) + offsets, weights


def to_index(positions: Array) -> Array:
    """Whole positions as integers. One that is infinite or NaN ends up far outside any tensor."""
    return np.fmin(np.fmax(positions, -(2.0**62)), 2.0**62).astype(np.int64)


def _neighbours(axis: _Axis, sources: Array, attributes: Mapping[str, Any]) -> tuple[Array, Array | None]:
    if attributes["mode"] == "nearest":
        rounding = attributes.get("nearest_mode", "ceil" if axis.scale < 1 else "floor")
        if rounding not in _ROUNDINGS:
            raise ValueError(f"unknown nearest_mode {rounding!r}")
        return to_index(_ROUNDINGS[rounding](sources))[None], None
    stretch = float(1 / axis.scale) if attributes.get("antialias") and axis.scale < 1 else 1.0
    cubic_a = attributes.get("cubic_coeff_a", -0.75)
    indices, weights = filter_taps(sources, attributes["mode"], cubic_a=cubic_a, stretch=stretch)
    if attributes.get("exclude_outside"):
        weights = np.where((indices >= 0) & (indices < axis.length), weights, 0)
    return indices, weights / weights.sum(0)


def _axes(
    shape: Sequence[int], axes: Sequence[int], roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[_Axis]:
    lengths = [shape[axis] for axis in axes]
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != bool(axes) or any(values.shape != (len(axes),) for values in given):
        raise ValueError(f"exactly one of scales and sizes must be given, with {len(axes)} values")
    if not axes:
        return []
    resized, ratios = _by_scales(lengths, given[0]) if given[0] is scales else _by_sizes(lengths, given[0], policy)
    if roi is None or not roi.size:
        return list(map(_Axis, axes, lengths, resized, ratios))
    if roi.shape != (2 * len(axes),):
        raise ValueError(f"roi must have {2 * len(axes)} values")
    return list(map(_Axis, axes, lengths, resized, ratios, *roi.reshape(2, -1).tolist()))


def _by_scales(lengths: list[int], scales: Array) -> tuple[list[int], list[Fraction]]:
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"the scales {scales.tolist()} must be positive")
    return [int(length * scale) for length, scale in zip(lengths, scales)], list(map(intended_scale, scales.tolist()))


def intended_scale(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, so that with a third, position 1 comes from 3 and not 2.99."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(simple) == scale else Fraction(scale)


def _by_sizes(lengths: list[int], sizes: Array, policy: str) -> tuple[list[int], list[Fraction]]:
    wanted = sizes.tolist()
    if any(size < 0 or (size and not length) for size, length in zip(wanted, lengths)):
        raise ValueError(f"cannot resize axes of {lengths} to {wanted}")
    ratios = [Fraction(size, length) if length else Fraction(1) for size, length in zip(wanted, lengths)]
    if policy == "stretch":
        return wanted, ratios
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError(f"unknown keep_aspect_ratio_policy {policy!r}")
    common = min(ratios) if policy == "not_larger" else max(ratios)
    return [math.floor(length * common + Fraction(1, 2)) for length in lengths], [common] * len(lengths)
