"""The store that operators put their weights into, which chooses a convolution's method."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Convolution, round_up
from opdock_opencl.routines import winograd
from opdock_opencl.routines.window import Depthwise
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL, Schedule


class OpenCLWeights(DeviceWeights):
    def __init__(self, device: OpenCLDevice, schedule: Schedule, allows_winograd: bool) -> None:
        super().__init__(device, schedule)
        self._allows_winograd = allows_winograd

    def filters(self, weights: Array, layer: Convolution) -> Any:
        if weights.shape[:2] == (layer.groups, 1) and layer.groups > 1:
            taps = np.zeros((weights[0].size, round_up(layer.groups, PANEL)), np.float32)
            taps[:, : layer.groups] = weights.reshape(layer.groups, -1).T
            return Depthwise(self.constant(taps))
        return (self._allows_winograd and winograd.pack(self, weights, layer)) or super().filters(weights, layer)
