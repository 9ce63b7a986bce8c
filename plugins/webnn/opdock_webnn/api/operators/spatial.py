"""Convolutions, pools and resampling. Padding is [top, bottom, left, right]."""

from collections.abc import Sequence

import numpy as np

from opdock_webnn.api.operands import MLOperand, unsigned, unsigned_list
from opdock_webnn.api.operators.checks import check_axes, finite, like, one_of, require, same_type, shaped
from opdock_webnn.api.operators.windows import check_steps, image_size, window_counts, window_reach
from opdock_webnn.api.recording import Recorder, operators

_LAYOUTS = ("nchw", "nhwc")


@operators
class Spatial(Recorder):
    def conv2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        groups: int = 1,
        input_layout: str = "nchw",
        filter_layout: str = "oihw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        one_of(_LAYOUTS, input_layout=input_layout)
        one_of(("oihw", "hwio", "ohwi", "ihwo"), filter_layout=filter_layout)
        same_type(input, filter, bias)
        taken, given = (filter.shape[filter_layout.index(letter)] for letter in "io")
        require(
            input.shape[input_layout.index("c")] == taken * unsigned(groups, "groups", 1) and given % groups == 0,
            f"the channels of the input {input} and the filter {filter} do not agree for {groups} groups",
        )
        shaped([given], bias=bias)
        size, taps = image_size(input, input_layout), image_size(filter, filter_layout)
        return _image(input, input_layout, given, window_counts(size, taps, padding, strides, dilations)["floor"])

    def conv_transpose2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        *,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        output_padding: Sequence[int] = (0, 0),
        output_sizes: Sequence[int] | None = None,
        groups: int = 1,
        input_layout: str = "nchw",
        filter_layout: str = "iohw",
        bias: MLOperand | None = None,
        label: str = "",
    ) -> MLOperand:
        one_of(_LAYOUTS, input_layout=input_layout)
        one_of(("iohw", "hwoi", "ohwi"), filter_layout=filter_layout)
        same_type(input, filter, bias)
        taken, given = (filter.shape[filter_layout.index(letter)] for letter in "io")
        require(
            taken % unsigned(groups, "groups", 1) == 0 and input.shape[input_layout.index("c")] == taken,
            f"the channels of the input {input} and the filter {filter} do not agree for {groups} groups",
        )
        shaped([given * groups], bias=bias)
        pads = check_steps(padding, strides, dilations)
        full = window_reach(image_size(input, input_layout), strides, image_size(filter, filter_layout), dilations)
        least = [length - pad for length, pad in zip(full, pads)]
        size = [length + extra for length, extra in zip(least, unsigned_list(output_padding, "output_padding", 2))]
        if output_sizes is not None:
            size = list(unsigned_list(output_sizes, "output_sizes", 2))
        require(
            all(0 <= length - base < stride for length, base, stride in zip(size, least, strides)),
            f"the output size {size} must be {least}, plus less than the strides",
        )
        return _image(input, input_layout, given * groups, size)

    def _pool(
        self,
        input: MLOperand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        layout: str = "nchw",
        output_shape_rounding: str = "floor",
        output_sizes: Sequence[int] | None = None,
        label: str = "",
    ) -> MLOperand:
        """The window is by default the whole image. Padding counts for nothing, not even in an average."""
        one_of(_LAYOUTS, layout=layout)
        one_of(("floor", "ceil"), output_shape_rounding=output_shape_rounding)
        size = image_size(input, layout)
        taps = size if window_dimensions is None else unsigned_list(window_dimensions, "window_dimensions", 2, least=1)
        counts = window_counts(size, taps, padding, strides, dilations)
        chosen = counts[output_shape_rounding] if output_sizes is None else unsigned_list(output_sizes, "output_sizes")
        require(chosen in counts.values(), f"output_sizes must be {list(counts['floor'])} or {list(counts['ceil'])}")
        return _image(input, layout, input.shape[layout.index("c")], chosen)

    average_pool2d = l2_pool2d = max_pool2d = _pool

    def resample2d(
        self,
        input: MLOperand,
        *,
        mode: str = "nearest-neighbor",
        scales: Sequence[float] = (1.0, 1.0),
        sizes: Sequence[int] | None = None,
        axes: Sequence[int] = (2, 3),
        label: str = "",
    ) -> MLOperand:
        one_of(("nearest-neighbor", "linear"), mode=mode)
        check_axes(axes, input, count=2)
        require(isinstance(scales, tuple) and len(scales) == 2, "scales needs 2 values")
        for scale in scales:
            finite(scales=scale)
            require(0 < scale < 2**31, f"the scale {scale} is out of range")
        if sizes is None:
            sizes = [int(np.float32(scale) * input.shape[axis]) for axis, scale in zip(axes, scales)]
        resized = dict(zip(axes, unsigned_list(sizes, "sizes", 2, least=1)))
        return like(input, [resized.get(axis, size) for axis, size in enumerate(input.shape)])


def _image(input: MLOperand, layout: str, channels: int, size: Sequence[int]) -> MLOperand:
    sizes = dict(zip("nchw", (input.shape[0], channels, *size)))
    return like(input, [sizes[letter] for letter in layout])
