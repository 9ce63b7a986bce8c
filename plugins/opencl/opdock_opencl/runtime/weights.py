"""Constants on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, WeightStore
from opdock_opencl.runtime.trace import check_count
from opdock_opencl.schedules import PANEL, Schedule

if TYPE_CHECKING:  # kernels can be listed where pyopencl cannot be imported
    from opdock_opencl.runtime.device import OpenCLDevice

_MOST_KEPT_BYTES = 1 << 10
"""The host keeps its copy of a constant this small: it may be an index, which can then be checked in advance."""


class DeviceWeights(WeightStore):
    def __init__(self, device: OpenCLDevice, schedule: Schedule) -> None:
        super().__init__()
        self._device, self.schedule = device, schedule

    def constant(self, array: Array) -> Tensor:
        check_count(array.size)
        tensor = super().constant(array)
        tensor.buffer.handle = self._device.written(array, lasting=True)
        if array.nbytes > _MOST_KEPT_BYTES:
            tensor.buffer.array = None
        return tensor

    def matrices(self, b: Array) -> Tensor:
        """A GPU reads float16 as it is."""
        return self.panels(b, "float16" if b.dtype == np.float16 and self.schedule.on_gpu else "float32")

    def panels(self, b: Array, dtype: str) -> Tensor:
        """[..., depth, columns] as [..., panel, depth, column], with zeros in the last panel's spare columns."""
        *batch, depth, columns = b.shape
        whole, rest = divmod(columns, PANEL)
        packed = np.zeros((*batch, whole + bool(rest), depth, PANEL), dtype)
        packed[..., :whole, :, :] = b[..., : whole * PANEL].reshape(*batch, depth, whole, PANEL).swapaxes(-2, -3)
        packed[..., whole:, :, :rest] = b[..., None, :, whole * PANEL :]
        return self.constant(packed)
