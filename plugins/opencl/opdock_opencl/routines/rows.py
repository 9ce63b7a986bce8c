"""Softmax and the normalisations, which make a new row from each row."""

import math
from collections.abc import Mapping
from typing import Any

from opdock.toolkit.recording import Normalization, Output, Tensor, ceil_div, if_less
from opdock_opencl.routines.sums import block_length
from opdock_opencl.routines.sweep import RANK
from opdock_opencl.runtime.trace import Trace

_DEFINES: dict[Normalization, dict[str, Any]] = {
    "softmax": {"SOFTMAX": 0},
    "log_softmax": {"SOFTMAX": "LOGARITHMIC"},
    "layer_norm": {"NORMALIZES": "CENTRED"},
    "rms_norm": {"NORMALIZES": 0},
}
_VECTORS_PER_MEMBER = 4
_SHORTEST_BLOCK = 64


def normalize(trace: Trace, kind: Normalization, x: Tensor, output: Output, epsilon: float = 0.0) -> None:
    if not x.size:
        return
    arguments = {"epsilon": float(epsilon)}
    for piece in output._replace(views=[*output.views, x]).pieces(RANK):
        *views, rows = piece.views
        along_rows(trace, kind, rows, piece._replace(views=views), arguments, {"ELEMENT": "float", **_DEFINES[kind]})


def along_rows(
    trace: Trace, name: str, x: Tensor, output: Output, arguments: Mapping[str, Any], defines: Mapping[str, Any]
) -> None:
    *shape, length = x.shape
    team = power_of_two(ceil_div(length, _VECTORS_PER_MEMBER * trace.schedule.lanes), trace.schedule.group)
    rows = {"x": x, "shape": shape, "length": length, "step": x.strides[-1], "team": team}
    rows["block"] = (stride := team * trace.schedule.lanes) * block_length(length // stride, _SHORTEST_BLOCK)
    trace.launch(
        name, "along.cl", math.prod(shape) * team, output, rows | {**arguments}, defines=defines, incoming=x.dtype
    )


def power_of_two(wanted: int, most: int) -> int:
    """The least power of two that is at least `wanted`, or else `most`, which is one too."""
    return 1 + sum(if_less(1 << power, wanted, 1 << power, 0) for power in range(most.bit_length() - 1))
