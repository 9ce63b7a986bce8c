"""Sliding windows as views, and their inverse: adding windows back into an image."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opdock.plugin import Array, DType
from opdock.toolkit import Window
from opdock.toolkit.recording import ceil_div
from opdock_numpy.tensor.creation import zeros


def extents(window: Window) -> list[int]:
    """The length of each padded axis that the windows cover."""
    return [
        (count - 1) * stride + (taps - 1) * dilation + 1 if count else 0
        for count, stride, taps, dilation in zip(window.output, window.strides, window.kernel, window.dilations)
    ]


def region(x: Array, pads: Sequence[int], size: Sequence[int], fill: float | str = 0) -> Array:
    """A box of `size` on the last axes, which starts `pads` before `x` does. It is a view if it lies inside."""
    front = x.ndim - len(size)
    inside = _on_last(x, [slice(max(-pad, 0), max(length - pad, 0)) for pad, length in zip(pads, size)])
    if inside.shape[front:] == tuple(size):
        return inside
    box = np.full((*x.shape[:front], *size), fill, x.dtype)
    place = [slice(max(pad, 0), max(pad, 0) + length) for pad, length in zip(pads, inside.shape[front:])]
    _on_last(box, place)[:] = inside
    return box


def patches(x: Array, window: Window, fill: float = 0, *, trailing: int = 0) -> Array:
    """A view [..., *kernel, *output] of what each tap of each window sees. The `trailing` axes come after those."""
    back = x.ndim - trailing
    front, rest = back - len(window.kernel), x.shape[back:]
    padded = region(x, window.pads_begin + (0,) * trailing, (*extents(window), *rest), fill)
    steps = padded.strides
    taps = (step * dilation for step, dilation in zip(steps[front:], window.dilations))
    windows = (step * stride for step, stride in zip(steps[front:], window.strides))
    shape = (*x.shape[:front], *window.kernel, *window.output, *rest)
    return as_strided(padded, shape, (*steps[:front], *taps, *windows, *steps[back:]), writeable=False)


def output_rows(window: Window, rows: slice) -> Window:
    """The windows of some positions of the first axis."""
    pad = window.pads_begin[0] - rows.start * window.strides[0]
    return replace(
        window, pads_begin=(pad, *window.pads_begin[1:]), output=(rows.stop - rows.start, *window.output[1:])
    )


def on_axes(window: Window, axes: slice) -> Window:
    """The window along some of its axes."""
    fields = window.kernel, window.strides, window.dilations, window.pads_begin, window.pads_end, window.output
    return Window(*(values[axes] for values in fields))


def tap_positions(window: Window, axis: int) -> Array:
    """[output, kernel]: where on one axis of the unpadded input each tap falls."""
    starts = np.arange(window.output[axis]) * window.strides[axis] - window.pads_begin[axis]
    return starts[:, None] + np.arange(window.kernel[axis]) * window.dilations[axis]


def _on_last(x: Array, index: Sequence[int | slice]) -> Array:
    subscript: tuple[Any, ...] = (..., *index)
    return x[subscript]


class Canvas:
    """An image that windows are added into. `window.output` counts the windows.

    Pixels that are a stride apart are stored side by side, so that every addition is contiguous.
    """

    def __init__(self, front: Sequence[int], window: Window, dtype: DType) -> None:
        strides = tuple(max(min(pair), 1) for pair in zip(window.strides, extents(window)))
        self._window = window = replace(window, strides=strides)  # a stride beyond the image is never taken
        self._front = len(front)
        self._size = [ceil_div(length, stride) for length, stride in zip(extents(window), window.strides)]
        self._phases = zeros((*front, *window.strides, *self._size), dtype)

    def add(self, columns: Array, first_row: int = 0) -> None:
        """Add `columns`, which is [..., *kernel, *windows], for the windows from `first_row` on."""
        window, rank = self._window, len(self._size)
        counts, firsts = columns.shape[-rank:], (first_row, *[0] * (rank - 1))
        axes = [
            [
                (tap, phase, slice(first + shift, first + shift + count))
                for tap in range(taps)
                for shift, phase in [divmod(tap * dilation, stride)]
            ]
            for taps, dilation, stride, first, count in zip(
                window.kernel, window.dilations, window.strides, firsts, counts
            )
        ]
        for choice in itertools.product(*axes):
            taps, phases, span = zip(*choice)
            target = _on_last(self._phases, (*phases, *span))
            target += _on_last(columns, (*taps, *[slice(None)] * rank))

    def image(self, size: Sequence[int]) -> Array:
        """The result, with the padding cut off."""
        strides, rank = self._window.strides, len(self._size)
        lengths = (length * stride for length, stride in zip(self._size, strides))
        full = np.empty((*self._phases.shape[: self._front], *lengths), self._phases.dtype)
        for phase in np.ndindex(*strides):
            pixels = [slice(first, None, stride) for first, stride in zip(phase, strides)]
            _on_last(full, pixels)[:] = _on_last(self._phases, (*phase, *[slice(None)] * rank))
        return region(full, [-pad for pad in self._window.pads_begin], size, zeros((), full.dtype).item())
