"""Constants on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, WeightStore, round_up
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
        """[..., depth, columns] as [..., panel, depth, column]. A GPU reads float16 as it is."""
        *batch, depth, columns = b.shape
        halved = b.dtype == np.float16 and self.schedule.on_gpu
        padded = np.zeros((*batch, depth, round_up(columns, PANEL)), np.float16 if halved else np.float32)
        padded[..., :columns] = b
        split = padded.reshape(*batch, depth, padded.shape[-1] // PANEL, PANEL)
        return self.constant(np.ascontiguousarray(split.swapaxes(-2, -3)))
