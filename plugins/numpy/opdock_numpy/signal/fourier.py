"""Fourier transforms. A last axis of 1 holds real numbers, and one of 2 real and imaginary parts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdock.plugin import Array
from opdock.toolkit import normalize_axis
from opdock_numpy.registry import arithmetic


@arithmetic("DFT", since=20)
def dft(x: Array, dft_length: Array | None = None, axis: Array | None = None, *, inverse: int, onesided: int) -> Array:
    position = -2 if axis is None else axis.item()
    return dft_along_attribute(x, dft_length, axis=position, inverse=inverse, onesided=onesided)


@arithmetic("DFT", until=19)
def dft_along_attribute(x: Array, dft_length: Array | None = None, *, axis: int, inverse: int, onesided: int) -> Array:
    signal, axis = _numbers(x), normalize_axis(axis, x.ndim)
    if axis == signal.ndim:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    length = None if dft_length is None else _positive(dft_length, "dft_length")
    if length is None and not signal.shape[axis]:
        return np.zeros((*signal.shape, 1 if inverse and onesided else 2))
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    return _parts(np.fft.ifft(signal, length, axis) if inverse else _forward(signal, length, axis, onesided))


@arithmetic("STFT")
def stft(
    x: Array, frame_step: Array, window: Array | None = None, frame_length: Array | None = None, *, onesided: int
) -> Array:
    """PyTorch's exporter leaves the last axis off a real signal."""
    if x.ndim not in (2, 3):
        raise ValueError(f"the signal has rank {x.ndim}; expected [batch, length, 1 or 2]")
    signal = x if x.ndim == 2 else _numbers(x)
    length = signal.shape[1] if window is None else window.size
    if frame_length is not None:
        length = _positive(frame_length, "frame_length")
    if window is not None and window.shape != (length,):
        raise ValueError(f"the window must be a vector of the frame's length, {length}")
    if not 0 < length <= signal.shape[1]:
        raise ValueError(f"a frame of {length} does not fit in a signal of {signal.shape[1]}")
    frames = sliding_window_view(signal, length, axis=1)[:, :: _positive(frame_step, "frame_step")]
    return _parts(_forward(frames if window is None else frames * window, length, 2, onesided))


def _forward(signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and np.iscomplexobj(signal):
        raise ValueError("a one-sided transform needs a real signal")
    return np.fft.rfft(signal, length, axis) if onesided else np.fft.fft(signal, length, axis)


def _numbers(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("the signal needs a last axis of 1 for real numbers, or of 2 for complex ones")
    return (x if x.shape[-1] == 1 else np.ascontiguousarray(x).view(np.result_type(x, np.complex64)))[..., 0]


def _parts(spectrum: Array) -> Array:
    return np.ascontiguousarray(spectrum)[..., None].view(spectrum.real.dtype)


def _positive(scalar: Array, name: str) -> int:
    if scalar.size != 1 or scalar.item() < 1:
        raise ValueError(f"{name} is {scalar.tolist()}; expected one positive number")
    return scalar.item()
