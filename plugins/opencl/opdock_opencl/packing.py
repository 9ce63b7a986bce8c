"""The store that operators put their weights into, which chooses a convolution's method."""

from typing import Any

from opdock.plugin import Array
from opdock.toolkit import WeightCache
from opdock.toolkit.recording import Convolution
from opdock_opencl.routines import winograd
from opdock_opencl.routines.window import pack_depthwise
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import Schedule


class OpenCLWeights(DeviceWeights):
    def __init__(self, device: OpenCLDevice, schedule: Schedule, allows_winograd: bool, shared: WeightCache) -> None:
        super().__init__(device, schedule)
        self.shared = shared
        """For a table that is tied to a product. It spans the provider's partitions."""
        self._allows_winograd = allows_winograd

    def filters(self, weights: Array, layer: Convolution) -> Any:
        if depthwise := pack_depthwise(self, weights, layer.groups):
            return depthwise
        return (self._allows_winograd and winograd.pack(self, weights, layer)) or super().filters(weights, layer)
