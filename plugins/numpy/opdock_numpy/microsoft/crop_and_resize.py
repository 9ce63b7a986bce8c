"""TensorFlow's crop_and_resize, as tf2onnx wrote it into two-stage detectors before opset 11."""

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.registry import arithmetic


@arithmetic("CropAndResize", domain=DOMAIN)
def crop_and_resize(
    x: Array, boxes: Array, images: Array, size: Array, *, extrapolation_value: float, mode: str
) -> Array:
    """A box is its top, left, bottom and right, each as a fraction of the image."""
    if x.ndim != 4 or images.ndim != 1 or boxes.shape != (len(images), 4) or size.shape != (2,) or size.min() < 1:
        raise ValueError("expected images [N, C, H, W], an image and four coordinates for each box, and two sizes")
    if ((images < 0) | (images >= len(x))).any():
        raise IndexError(f"a box's batch index is out of range for {len(x)} images")
    sample = choose({"bilinear": _linear, "nearest": _nearest}, str(mode).lower(), "mode")
    y = np.full((len(boxes), x.shape[1], *size.tolist()), extrapolation_value, x.dtype)
    for crop, image, box in zip(y, images, boxes):
        rows, columns = (_positions(box[axis::2] * (x.shape[2 + axis] - 1), size[axis]) for axis in (0, 1))
        down, across = (np.flatnonzero((at >= 0) & (at <= n - 1)) for at, n in zip((rows, columns), x.shape[2:]))
        crop[:, down[:, None], across] = sample(sample(x[image].mT, rows[down]).mT, columns[across])
    return y


def _positions(ends: Array, count: int) -> Array:
    return np.linspace(ends[0], ends[1], count) if count > 1 else ends.mean(keepdims=True)


def _nearest(x: Array, positions: Array) -> Array:
    return x[..., np.floor(positions + 0.5).astype(int)]


def _linear(x: Array, positions: Array) -> Array:
    before, after = (x[..., side(positions).astype(int)] for side in (np.floor, np.ceil))
    return before + (after - before) * (positions % 1)
