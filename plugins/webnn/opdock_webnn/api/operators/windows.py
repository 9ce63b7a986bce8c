"""Layouts and sliding windows over images."""

from collections.abc import Sequence

from opdock.toolkit.recording import ceil_div
from opdock_webnn.api.operands import MLOperand, Sizes, unsigned_list


def image_size(operand: MLOperand, layout: str) -> Sizes:
    return operand.shape[layout.index("h")], operand.shape[layout.index("w")]


def _spans(taps: Sequence[int], dilations: Sequence[int]) -> Sizes:
    return tuple((count - 1) * dilation + 1 for count, dilation in zip(taps, dilations))


def window_reach(
    counts: Sequence[int], strides: Sequence[int], taps: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    """How far that many windows extend."""
    return [(count - 1) * stride + span for count, stride, span in zip(counts, strides, _spans(taps, dilations))]


def check_steps(padding: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Sizes:
    """Returns the padding of the height and of the width."""
    top, bottom, left, right = unsigned_list(padding, "padding", 4)
    unsigned_list(strides, "strides", 2, least=1)
    unsigned_list(dilations, "dilations", 2, least=1)
    return top + bottom, left + right


def window_counts(
    size: Sizes, taps: Sizes, padding: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> dict[str, Sizes]:
    """How many windows there are down and across, with "floor" and with "ceil" rounding."""
    pads, spans = check_steps(padding, strides, dilations), _spans(taps, dilations)
    rooms = [length + pad - span for length, pad, span in zip(size, pads, spans)]
    if min(rooms) < 0:
        raise TypeError(f"a window of {list(spans)} does not fit in {list(size)} with its padding")
    return {
        "floor": tuple(room // stride + 1 for room, stride in zip(rooms, strides)),
        "ceil": tuple(ceil_div(room, stride) + 1 for room, stride in zip(rooms, strides)),
    }
