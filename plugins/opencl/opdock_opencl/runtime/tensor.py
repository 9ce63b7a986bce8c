"""A tensor on the device, and the errors that may still be waiting behind it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock.plugin import Device, DeviceTensor, DType

if TYPE_CHECKING:
    from opdock_opencl.runtime.device import OpenCLDevice

_MOST_CHECKS = 64


class OpenCLTensor(DeviceTensor):
    """Dense, in row-major order."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType, memory: Any) -> None:
        super().__init__(device, shape, dtype)
        self.memory = memory
        self.checks: Sequence[Check] = ()
        """One for each run behind its contents in which a kernel could have met bad data."""


class Check:
    """A flag on the device. A kernel that meets bad data, such as an index out of range, leaves a code there."""

    def __init__(self, device: OpenCLDevice, explain: Callable[[int], Exception]) -> None:
        self.flag = device.written(np.zeros(1, np.int32))
        self._device, self._explain = device, explain
        self.code: int | None = None

    def read(self) -> int:
        if self.code is None:
            self.code = int(self._device.read(self.flag, (), np.dtype(np.int32)))
        return self.code

    def raise_if_set(self) -> None:
        if code := self.read():
            raise self._explain(code)


def inherited_checks(inputs: Sequence[Any]) -> list[Check]:
    checks = {check: None for tensor in inputs for check in getattr(tensor, "checks", ()) if check.code != 0}
    if len(checks) > _MOST_CHECKS:  # outputs that are fed back for ever must not pile them up
        return [check for check in checks if check.read()][:1]
    return list(checks)
