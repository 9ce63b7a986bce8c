"""Images, and the windows that convolutions and pools slide over them."""

import numpy as np

from opdock._tools.testing.cases.draw import Attributes, Draw

Geometry = tuple[list[int], list[int], Attributes]
"""The sizes of an input, those of the kernel or the weights, and the attributes."""


def image(draw: Draw, rank: int | None = None, low: int = 1) -> list[int]:
    """A batch, channels, and spatial sizes of at least `low`."""
    rank = rank or draw.integer(1, 2 if draw.ragged else 3)
    return [draw.count(), draw.size(), *(max(draw.width(5), low) for _ in range(rank))]


def window(draw: Draw, rank: int | None = None) -> Geometry:
    """Spatial sizes only. The pads are smaller than the kernel."""
    rank = rank or draw.integer(1, 3)
    kernel = draw.integers(rank, 1, 3)
    auto_pad = draw.option("auto_pad", None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    attributes = {
        "auto_pad": auto_pad,
        "strides": draw.maybe(draw.integers(rank, 1, 3)),
        "dilations": None if auto_pad else draw.option("dilations", None, draw.integers(rank, 1, 2)),
        "pads": None if auto_pad else draw.maybe(_pads(draw, kernel)),
    }
    return draw.integers(rank, 5, 8), kernel, attributes


def ragged_window(draw: Draw) -> Geometry:
    """Long kernels and wide dilations, over an input that they just fit or that has many tiles."""
    rank = draw.integer(1, 2)
    kernel = draw.integers(rank, 1, draw.pick(3, 3, 5, 9))
    dilations = draw.option("dilations", draw.integers(rank, 1, draw.pick(1, 1, 2, 7)))
    spare = [draw.pick(1, 2, 6, 11, 21, 210 if rank == 1 else 26) for _ in kernel]
    size = [(taps - 1) * step + more for taps, step, more in zip(kernel, dilations or [1] * rank, spare)]
    strides = draw.integers(rank, 1, draw.integer(1, 3))
    return size, kernel, {"auto_pad": None, "strides": strides, "dilations": dilations, "pads": _pads(draw, kernel)}


def convolution(draw: Draw) -> Geometry:
    """The whole shapes of the input and the weights."""
    if not draw.ragged:
        return small_convolution(draw)
    dense, depthwise, grouped = (1, draw.width(), draw.width()), (draw.width(), 1, 1), (3, *draw.integers(2, 1, 9))
    (size, kernel, attributes), channels = ragged_window(draw), draw.pick(dense, dense, depthwise, grouped)
    if draw.schema.op_type == "Conv" and draw.integer(0, 3) == 0:  # the kind that Winograd's algorithm takes
        size, kernel, attributes = draw.integers(2, 13, 30), [3, 3], {"pads": draw.integers(4, 0, 2)}
        channels = 1, draw.pick(16, 19, 40), draw.width()
    return _with_channels((size, kernel, attributes), draw.count(2), *channels)


def small_convolution(draw: Draw, rank: int | None = None) -> Geometry:
    return _with_channels(window(draw, rank), draw.count(2), draw.pick(1, 1, 2, 3), draw.integer(1, 3), draw.count())


def window_counts(size: list[int], kernel: list[int], attributes: Attributes) -> list[int]:
    rank = len(size)
    pads, strides = attributes["pads"] or [0] * 2 * rank, attributes["strides"] or [1] * rank
    spans = (np.array(kernel) - 1) * (attributes["dilations"] or 1) + 1
    return ((np.array(size) + pads[:rank] + pads[rank:] - spans) // strides + 1).tolist()


def _pads(draw: Draw, kernel: list[int]) -> list[int]:
    return [draw.integer(0, taps - 1) for taps in kernel * 2]


def _with_channels(spatial: Geometry, batch: int, groups: int, inputs: int, outputs: int) -> Geometry:
    size, kernel, attributes = spatial
    return [batch, groups * inputs, *size], [groups * outputs, inputs, *kernel], attributes | {"group": groups}
