"""DequantizePacked: GGUF's block formats."""

import math
from collections.abc import Sequence

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.blocking import blocks
from opdock_numpy.quantization.gguf import grids, scalars
from opdock_numpy.registry import kernel

_FORMATS = {f"gguf:{name}": layout for name, layout in (scalars.FORMATS | grids.FORMATS).items()}


@kernel("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: Sequence[int]) -> Array:
    elements, size, decode = choose(_FORMATS, format, "format")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"the shape {list(shape)} does not end in whole blocks of {elements}")
    count = math.prod(shape) // elements
    if x.shape != (count * size,):
        raise ValueError(f"the shape {list(shape)} needs {count * size} bytes in {format}")
    packed, y = np.ascontiguousarray(x).reshape(count, size), np.empty((count, elements), np.float32)
    for run in blocks(count, 4 * elements) if count else ():
        y[run] = decode(packed[run]).reshape(-1, elements)
    return y.reshape(shape)
