"""A tensor on the device."""

from collections.abc import Sequence
from typing import Any

from opdock.plugin import Device, DeviceTensor, DType
from opdock_opencl.runtime.checks import Check


class OpenCLTensor(DeviceTensor):
    """Dense, in row-major order. A bool is 0 or 1."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType, memory: Any) -> None:
        super().__init__(device, shape, dtype)
        self.memory = memory
        self.checks: Sequence[Check] = ()
        """For the runs and transfers behind its contents, from the earliest. Those known to be good may be missing."""
