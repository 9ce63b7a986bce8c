"""Where tensors live."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from opdock._ir.types import Array, DType


class DeviceTensor:
    """A tensor in a device's own memory. On the host a tensor is a plain NumPy array."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType) -> None:
        self.device = device
        self.shape = shape
        self.dtype = dtype


class Device(ABC):
    """A memory and its queue of work. Providers that share a device object exchange values with no copy."""

    name: str

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """A new tensor with any contents."""

    @abstractmethod
    def upload(self, array: Array) -> Any:
        """A tensor with the array's contents. The array may be strided and read-only."""

    @abstractmethod
    def download(self, tensor: Any) -> Array:
        """The tensor's contents, after the work that writes it has finished."""

    @abstractmethod
    def copy(self, source: Any, target: Any) -> None:
        """Overwrite `target` with `source`: two tensors of this device, of one element type and size."""

    def wait(self) -> None:  # noqa: B027 - a device that works synchronously has nothing to wait for
        """Block until all queued work has finished."""

    def mark(self) -> Any:
        """A point in the queue of work, for `elapsed`."""
        self.wait()
        return time.perf_counter()

    def elapsed(self, start: Any, end: Any) -> float:
        """The seconds between two marks."""
        return end - start


class _Host(Device):
    name = "host"

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def upload(self, array: Array) -> Array:
        return array

    def download(self, tensor: Array) -> Array:
        return tensor

    def copy(self, source: Array, target: Array) -> None:
        target[...] = source.reshape(target.shape)


HOST: Device = _Host()


def move(value: Any, device: Device) -> Any:
    """The value on `device`, copied only if it is elsewhere. A sequence moves element by element."""
    if isinstance(value, DeviceTensor):
        return value if value.device is device else device.upload(value.device.download(value))
    if isinstance(value, list):
        return [move(item, device) for item in value]
    return device.upload(value) if isinstance(value, np.ndarray) else value
