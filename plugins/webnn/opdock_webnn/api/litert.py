"""What Chromium's CPU back end, LiteRT, refuses or gets wrong although `opSupportLimits()` allows it."""

from collections.abc import Mapping, Sequence

import numpy as np

from opdock_webnn.api.operands import MLOperand, Operation, Sizes, Source
from opdock_webnn.api.operators.windows import image_size, window_reach
from opdock_webnn.errors import LimitError, NotSupportedError


def check(operation: Operation, sources: Mapping[MLOperand, Source]) -> None:
    given = operation.arguments
    match operation.name:
        case "average_pool2d" | "l2_pool2d" | "max_pool2d" if max(given["dilations"]) > 1:
            raise NotSupportedError("Chromium has no dilated pooling")
        case "average_pool2d" if _reaches_outside(operation):
            raise NotSupportedError("Chromium counts padding in an average, which gives wrong values")
        case "conv_transpose2d" if max(*given["dilations"], given["groups"]) > 1:
            raise NotSupportedError("Chromium has no transposed convolution with dilations or groups")
        case "conv_transpose2d" if not _has_implicit_padding(operation):
            raise NotSupportedError('Chromium pads a transposed convolution only as "valid" or "same" would')
        case "pad" if given["mode"] == "edge":
            raise NotSupportedError('Chromium has no padding mode "edge"')
        case "gather_elements" | "scatter_elements" if not isinstance(sources[given["indices"]], np.ndarray):
            raise NotSupportedError("Chromium takes only constant indices here")
        case "concat" if operation.results[0].data_type == "uint64":
            raise NotSupportedError("Chromium fails to build a concat of uint64")
        case "slice" if any(stride > size for stride, size in zip(given["strides"] or (), given["sizes"])):
            raise LimitError("Chromium takes no stride that exceeds its size")
        case "quantize_linear" if _transposes_a_leaf(sources[given["input"]], sources):
            raise NotSupportedError("Chromium's tab crashes if it quantises a convolution or a pool of such operands")


def _transposes_a_leaf(source: Source, sources: Mapping[MLOperand, Source]) -> bool:
    """Chromium puts transposes around a convolution or a pool whose channels come first. Before a quantizeLinear it
    then looks behind each for a dequantizeLinear, and crashes where it finds an input or a constant.
    """
    if not isinstance(source, Operation):
        return False
    given = source.arguments
    if given.get("input_layout", given.get("layout")) != "nchw" or not source.name.endswith("2d"):
        return False
    for behind in (sources[given[role]] for role in ("input", "filter") if role in given):
        if not isinstance(behind, Operation):
            return True
        if behind.name != "dequantize_linear":
            break
    return False


def _reaches_outside(pool: Operation) -> bool:
    given = pool.arguments
    size, output = (image_size(operand, given["layout"]) for operand in (given["input"], pool.results[0]))
    reaches = window_reach(output, given["strides"], given["window_dimensions"] or size, given["dilations"])
    return any(given["padding"]) or any(reach > length for reach, length in zip(reaches, size))


def _has_implicit_padding(convolution: Operation) -> bool:
    given = convolution.arguments
    size = image_size(convolution.results[0], given["input_layout"])
    return pads_implicitly(
        given["padding"], size, image_size(given["filter"], given["filter_layout"]), given["strides"]
    )


def pads_implicitly(padding: Sizes, size: Sequence[int], taps: Sizes, strides: Sizes) -> bool:
    """Whether a transposed convolution has no padding, or what "same" gives the one that leads back from its `size`."""
    totals = [max(span - 1 - (length - 1) % stride, 0) for length, span, stride in zip(size, taps, strides)]
    return not any(padding) or padding == tuple(side for total in totals for side in (total // 2, total - total // 2))
