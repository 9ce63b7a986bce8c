"""The operators that spread each element over a window."""

import math
from dataclasses import replace
from typing import Any

from opdock.plugin import Array
from opdock.toolkit import sliding_window, transposed_window
from opdock.toolkit.recording import ceil_div
from opdock_numpy.blocking import blocks
from opdock_numpy.nn.conv import check_bias, check_kernel
from opdock_numpy.nn.windows import Canvas
from opdock_numpy.registry import arithmetic
from opdock_numpy.sums import product, sum_type

_LEAST_PIXELS = 4096  # each block costs one addition for each tap, which must be long enough to pay


@arithmetic("ConvTranspose", uses_blas=True)
def conv_transpose(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attributes: Any) -> Array:
    check_kernel(x, w, attributes)
    if group < 1 or len(w) % group or x.shape[1] != len(w):
        raise ValueError(f"weights for {len(w)} channels in {group} groups do not suit {x.shape[1]} channels")
    batch, depth, outputs, size = len(x), len(w) // group, w.shape[1] * group, x.shape[2:]
    check_bias(bias, outputs)
    window = transposed_window(size, w.shape[2:], attributes)
    overlaps = math.prod(map(min, size, window.kernel))
    canvas = Canvas((batch, outputs), replace(window, output=size), sum_type(x.dtype, overlaps))
    if x.size and w.size:
        matrices, row = w.reshape(group, depth, -1).mT, math.prod(size[1:])
        for rows in blocks(size[0], batch * w.size // depth * row, ceil_div(_LEAST_PIXELS, row)):
            columns = product(matrices, x[:, :, rows].reshape(batch, group, depth, -1))
            canvas.add(columns.reshape(batch, outputs, *window.kernel, -1, *size[1:]), rows.start)
    y = canvas.image(window.output)
    return y if bias is None else y + bias.reshape(outputs, *[1] * len(size))


@arithmetic("Col2Im")
def col2im(x: Array, image_shape: Array, block_shape: Array, **attributes: Any) -> Array:
    size = image_shape.tolist()
    window = sliding_window(size, block_shape.tolist(), attributes)
    taps, count = math.prod(window.kernel), math.prod(window.output)
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != count:
        raise ValueError(f"the input must hold {count} blocks, with {taps} values for each channel")
    front = len(x), x.shape[1] // taps
    canvas = Canvas(front, window, x.dtype)
    canvas.add(x.reshape(*front, *window.kernel, *window.output))
    return canvas.image(size)
