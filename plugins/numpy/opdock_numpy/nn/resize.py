"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.arguments import along, choose, distinct_axes
from opdock_numpy.nn.interpolation import blendable, filter_taps, saturated, zero_outside
from opdock_numpy.registry import arithmetic

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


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


@arithmetic("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    coordinate_transformation_mode: str,
    extrapolation_value: float = 0.0,
    mode: str,
    nearest_mode: str,
    **filter_attributes: Any,
) -> Array:
    chosen = distinct_axes(axes or range(x.ndim), x.ndim)
    crop = coordinate_transformation_mode == "tf_crop_and_resize"
    plan = _plan(x.shape, chosen, roi if crop else None, scales, sizes, keep_aspect_ratio_policy)
    shape = [{axis.index: axis.resized for axis in plan}.get(index, length) for index, length in enumerate(x.shape)]
    if not math.prod(shape):
        return np.empty(shape, x.dtype)
    np.empty(shape, np.bool_)  # a result too large for memory fails here, before any work
    y, outside = x, []
    # Shrink first and grow last, so that the slow gather along the last axis has the least to do.
    for axis in sorted(plan, key=lambda axis: (axis.scale > 1, -axis.index if axis.scale > 1 else axis.index)):
        # As in onnxruntime, the batch and channel axes of an image are cropped only if they are also scaled.
        if axis.scale == 1 and ((axis.start, axis.end) == (0, 1) or (x.ndim > 3 and axis.index < 2)):
            continue
        sources = axis.sources(coordinate_transformation_mode)
        if mode == "nearest":
            y = _nearest(y, axis.index, sources, nearest_mode)
        else:
            y = _blend(blendable(y), axis, sources, mode, **filter_attributes)
        if crop:
            outside.append(along(axis.index, (sources < 0) | (sources > axis.length - 1)))
    for part in outside:
        y[part] = "" if y.dtype == object else extrapolation_value
    return y if y.dtype == x.dtype else saturated(np.rint(y), x.dtype)


@arithmetic("Resize", until=10)
@arithmetic("Upsample", since=9)
def resize_asymmetric(x: Array, scales: Array, *, mode: str) -> Array:
    """The standard leaves the sampling of these versions open. This is onnxruntime's."""
    fixed: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "mode": mode}
    if mode == "nearest" and (scales < 1).any():
        x, scales = resize(x, None, np.minimum(scales, 1), nearest_mode="ceil", **fixed), np.maximum(scales, 1)
    return resize(x, None, scales, nearest_mode="floor", **fixed)


@arithmetic("Upsample", since=7, until=8)
def upsample_by_attribute(x: Array, *, scales: Sequence[float], mode: str) -> Array:
    return resize_asymmetric(x, np.array(scales, np.float32), mode=mode)


@arithmetic("Upsample", until=6)
def upsample_image(x: Array, *, height_scale: float, width_scale: float, mode: str) -> Array:
    return upsample_by_attribute(x, scales=(1, 1, height_scale, width_scale), mode=mode)


def _plan(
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
    return [int(length * scale) for length, scale in zip(lengths, scales)], list(map(_intended, scales.tolist()))


def _intended(scale: float) -> Fraction:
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
    common = choose({"not_larger": min(ratios), "not_smaller": max(ratios)}, policy, "keep_aspect_ratio_policy")
    return [math.floor(length * common + Fraction(1, 2)) for length in lengths], [common] * len(lengths)


def _nearest(x: Array, axis: int, sources: Array, rounding: str) -> Array:
    return x.take(choose(_ROUNDINGS, rounding, "nearest_mode")(sources).astype(np.intp), axis, mode="clip")


def _blend(
    x: Array,
    axis: _Axis,
    sources: Array,
    mode: str,
    *,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> Array:
    stretch = float(1 / axis.scale) if antialias and axis.scale < 1 else 1.0
    indices, weights = filter_taps(sources, mode, cubic_a=cubic_coeff_a, stretch=stretch)
    if exclude_outside:
        indices, weights = zero_outside((indices, weights), axis.length)
    weights = (weights / weights.sum(0)).astype(x.real.dtype)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis.index))
    terms = (x.take(index, axis.index, mode="clip") * weight for index, weight in zip(indices, weights))
    y = next(terms)
    for term in terms:
        y += term
    return y
