"""What convolutions and pools share: to the routines every signal is an NHWC image, a 1-D one of height 1."""

from collections.abc import Sequence

from opdock.toolkit import Window
from opdock.toolkit.recording import Epilogue, Output, Tensor
from opdock_jit.runtime.trace import Trace


def channels_last(x: Tensor) -> Tensor:
    if x.rank == 4:
        return x.permuted((0, 2, 3, 1))
    (images, channels, width), (by_image, by_channel, across) = x.shape, x.strides
    return x.restrided((images, 1, width, channels), (by_image, 0, across, by_channel))


def planar(window: Window) -> Window:
    if len(window.kernel) == 2:
        return window
    return Window(
        (1, *window.kernel),
        (1, *window.strides),
        (1, *window.dilations),
        (0, *window.pads_begin),
        (0, *window.pads_end),
        (1, *window.output),
    )


def new_image(trace: Trace, epilogue: Epilogue, shape: Sequence[int], sums: str = "float32") -> tuple[Tensor, Output]:
    """A result of an NCHW or NCW shape with its channels last in memory, and the way to it for a routine."""
    y = trace.image(shape, epilogue.dtype(sums))
    return y, epilogue.into(y).viewed(channels_last)
