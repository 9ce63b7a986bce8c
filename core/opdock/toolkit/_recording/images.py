"""Views of tensors of the shape [batch, channel, ...]."""

from collections.abc import Sequence

from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace

_FEWEST_CHANNELS_LAST = 8
"""An image with fewer is most likely the model's result, which the caller gets with its channels first."""


def per_channel(values: Tensor, channels: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along the second of `rank` axes."""
    if values.shape != (channels,):
        raise ValueError(f"expected one value for each of {channels} channels, but got shape {list(values.shape)}")
    return values.restrided((channels, *[1] * (rank - 2)), (*values.strides, *[1] * (rank - 2)))


def spatial_axes(x: Tensor) -> range:
    if x.rank < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return range(2, x.rank)


def merged_image(trace: Trace, x: Tensor, shape: Sequence[int]) -> Tensor:
    """An image from a view in which each of its axes is split in two, batch apart."""
    if shape[1] < _FEWEST_CHANNELS_LAST or not trace.channels_last:
        return trace.reshaped(x, shape)
    merged = trace.reshaped(x.permuted((0, *range(3, x.rank), 1, 2)), (shape[0], *shape[2:], shape[1]))
    return merged.permuted((0, -1, *range(1, len(shape) - 1)))
