"""Adding to the ends of axes, and removing from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import distinct_axes, integers
from opdock_numpy.arguments import Integers, scalar
from opdock_numpy.registry import kernel
from opdock_numpy.tensor.creation import zeros


@kernel("Pad", since=11)
def pad(
    x: Array, pads: Integers, value: Array | None = None, axes: Integers | None = None, *, mode: str = "constant"
) -> Array:
    """A negative pad removes elements, before the other end is extended."""
    amounts, padded = integers(pads), distinct_axes(integers(axes, range(x.ndim)), x.ndim)
    if len(amounts) != 2 * len(padded):
        raise ValueError(f"pads has {len(amounts)} values; expected {2 * len(padded)}")
    by_axis = dict(zip(padded, zip(amounts, amounts[len(padded) :])))
    margins = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    shape = [begin + size + end for size, (begin, end) in zip(x.shape, margins)]
    if min(shape, default=0) < 0:
        raise ValueError(f"the pads {amounts} remove more than there is")
    if not any(amounts):
        return x
    kept = x[tuple(slice(max(-begin, 0), max(size + end, 0)) for size, (begin, end) in zip(x.shape, margins))]
    added = [(max(begin, 0), max(end, 0)) for begin, end in margins]
    if mode != "constant" and 0 not in shape:
        return _extend(kept, added, mode)
    result = (
        zeros(shape, x.dtype)
        if value is None or not value.size
        else np.full(shape, scalar(value, "constant_value"), x.dtype)
    )
    result[tuple(slice(begin, begin + size) for size, (begin, _) in zip(kept.shape, added))] = kept
    return result


@kernel("Pad", since=2, until=10)
def pad_by_attributes(x: Array, *, pads: Sequence[int], value: float, mode: str) -> Array:
    return pad(x, pads, np.array(value), mode=mode)


@kernel("Pad", until=1)
def pad_by_paddings(x: Array, *, paddings: Sequence[int], value: float, mode: str) -> Array:
    return pad_by_attributes(x, pads=paddings, value=value, mode=mode)


@kernel("CenterCropPad")
def center_crop_pad(x: Array, shape: Array, *, axes: Sequence[int] | None = None) -> Array:
    sizes, changed = integers(shape), distinct_axes(integers(axes, range(x.ndim)), x.ndim)
    if len(sizes) != len(changed):
        raise ValueError(f"shape has {len(sizes)} values; expected {len(changed)}")
    growths = [size - x.shape[axis] for axis, size in zip(changed, sizes)]
    begins = [int(growth / 2) for growth in growths]
    return pad(x, begins + [growth - begin for growth, begin in zip(growths, begins)], axes=changed)


def _extend(x: Array, margins: Sequence[tuple[int, int]], mode: Any) -> Array:
    if mode not in ("edge", "reflect", "wrap"):
        raise ValueError(f"mode is {mode!r}; expected 'constant', 'edge', 'reflect' or 'wrap'")
    return np.pad(x, margins, mode)
