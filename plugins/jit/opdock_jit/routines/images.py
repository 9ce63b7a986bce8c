"""To the routines every signal is an NHWC image, a 1-D one of height 1."""

from opdock.toolkit import Window
from opdock.toolkit.recording import Tensor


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
