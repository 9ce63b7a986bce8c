"""Resize for sizes that vary. A position's source is a ratio of integers, from which launches make the tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.geometry import distinct_axes
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.size_arrays import elements_of
from opdock.toolkit._recording.sizes import are_known, coincide, combine, sample
from opdock.toolkit._recording.tape import Opcode, as_real
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._resampling import intended_scale

_EXACT_FLOATS = 1 << 24
_MARGIN = 2
"""Added to the sources, so that none is negative."""


class Axis(NamedTuple):
    position: int
    length: int
    resized: int
    numerator: int
    """Of the scale."""
    denominator: int


def scaled_axes(shape: Sequence[int], attributes: Mapping[str, Any], scales: Any, sizes: Any) -> list[Axis] | None:
    """The axes that change, in the cheapest order. None leaves all sizes known, and the rare forms, to a plan."""
    chosen = distinct_axes(attributes.get("axes") or range(len(shape)), len(shape))
    given = [values for values in (scales, sizes) if values is not None and values.size]
    is_rare = attributes.get("antialias") or attributes.get("exclude_outside")
    if is_rare or attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch" or len(given) != 1:
        return None
    elements = elements_of(given[0])
    if given[0].shape != (len(chosen),) or are_known((*shape, *elements)) or 0 in shape:
        return None
    axes = []
    for position, element in zip(chosen, elements):
        length = shape[position]
        axis = (
            Axis(position, length, element, element, length)
            if given[0] is sizes
            else _scaled(position, length, element)
        )
        if axis is None or axis.resized <= 0 or _source(axis, attributes) is None:
            return None
        if not coincide(axis.numerator, axis.denominator):
            axes.append(axis)
    # Shrink first and grow last, so that the slow gather along the last axis has the least to do.
    shrinking = [axis for axis in axes if sample(axis.numerator) < sample(axis.denominator)]
    growing = [axis for axis in axes if sample(axis.numerator) > sample(axis.denominator)]
    return sorted(shrinking, key=lambda axis: axis.position) + sorted(growing, key=lambda axis: -axis.position)


def _scaled(position: int, length: int, bits: int) -> Axis | None:
    scale = as_real(int(bits))
    if not (np.isfinite(scale) and 1 / _EXACT_FLOATS < scale < _EXACT_FLOATS):
        return None
    ratio = intended_scale(float(scale))
    if ratio.denominator > _EXACT_FLOATS:
        return None
    if ratio.denominator == 1 and length * ratio.numerator < _EXACT_FLOATS:
        resized = length * ratio.numerator
    else:
        resized = combine(Opcode.FROM_REAL, combine(Opcode.REAL_MULTIPLY, combine(Opcode.TO_REAL, length), int(bits)))
    return Axis(position, length, resized, ratio.numerator, ratio.denominator)


def _source(axis: Axis, attributes: Mapping[str, Any]) -> tuple[int, int, int] | None:
    """The a, b and c for which position x of the result lies at (a x + b) / c in the input."""
    _, length, resized, up, down = axis
    transformation = attributes.get("coordinate_transformation_mode", "asymmetric")
    if transformation in ("pytorch_half_pixel", "align_corners") and resized == 1:
        return 0, 0, 1
    return {
        "asymmetric": (down, 0, up),
        "half_pixel": (2 * down, down - up, 2 * up),
        "pytorch_half_pixel": (2 * down, down - up, 2 * up),
        "half_pixel_symmetric": (2 * down, down - up + length * up - resized * down, 2 * up),
        "tf_half_pixel_for_nn": (2 * down, down, 2 * up),
        "align_corners": (length - 1, 0, resized - 1),
    }.get(transformation)


def resampled(trace: Trace, x: Tensor, axis: Axis, attributes: Mapping[str, Any]) -> Tensor:
    step, start, divisor = _source(axis, attributes) or (0, 0, 1)
    mode, last = attributes["mode"], trace.integer(axis.length - 1)
    if mode == "nearest":
        rounding = attributes.get("nearest_mode") or ("ceil" if axis.numerator < axis.denominator else "floor")
        additions = {
            "floor": 0,
            "ceil": 2 * divisor - 1,
            "round_prefer_ceil": divisor,
            "round_prefer_floor": divisor - 1,
        }
        if rounding not in additions:
            raise ValueError(f"unknown nearest_mode {rounding!r}")
        sources = trace.ramp(axis.resized, 2 * (start + _MARGIN * divisor) + additions[rounding], 2 * step)
        indices = trace.tabulated(_index, sources, trace.integer(2 * divisor), trace.integer(0), last, dtype="int64")
        return trace.gather_in_range(x, indices, axis.position)
    if mode not in ("linear", "bilinear", "cubic", "bicubic"):
        raise ValueError(f"unknown mode {mode!r}")
    reach = 2 if mode.endswith("cubic") else 1
    operands = (
        trace.ramp(axis.resized, start + _MARGIN * divisor, step),
        trace.integer(divisor),
        trace.ramp(2 * reach, 1 - reach).with_axis(1),
    )
    indices = trace.tabulated(_index, *operands, last, dtype="int64")
    if reach == 1:
        return trace.interpolate(x, axis.position, indices, trace.tabulated(_linear_weight, *operands))
    weights = trace.tabulated(_cubic_weight, *operands, Tensor.scalar(attributes.get("cubic_coeff_a", -0.75)))
    return trace.interpolate(x, axis.position, indices, weights)


def _index(source: Element, divisor: Element, offset: Element, last: Element) -> Element:
    return np.minimum(np.maximum(source // divisor + offset - _MARGIN, 0), last)


def _distance(source: Element, divisor: Element, offset: Element) -> Element:
    return abs(offset * divisor - source % divisor).astype("float32") / divisor.astype("float32")


def _linear_weight(source: Element, divisor: Element, offset: Element) -> Element:
    return 1 - _distance(source, divisor, offset)


def _cubic_weight(source: Element, divisor: Element, offset: Element, a: Element) -> Element:
    return cubic_weight(_distance(source, divisor, offset), a)


def cubic_weight(d: Element, a: Element) -> Element:
    """At a distance from 0 to 2."""
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))
