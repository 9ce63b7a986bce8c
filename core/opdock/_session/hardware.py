"""onnxruntime's descriptions of devices and their memory. Programs pass them around, and only "cpu" is served."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from opdock._session.arguments import instance, integer
from opdock._session.providers import CPU_ALIAS
from opdock.errors import InvalidArgument


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(IntEnum):
    """The PCI numbers."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU_ALIAS
    ep_vendor: str = "opdock"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU. opdock's other providers are chosen by name."""
    return [OrtEpDevice()]


_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "dml": 1, "gpu": 1, "webgpu": 1, "fpga": 2, "cann": 3, "npu": 3}
_VENDORS = {"cuda": OrtDeviceVendorId.NVIDIA, "dml": OrtDeviceVendorId.MICROSOFT, "cann": OrtDeviceVendorId.HUAWEI}


def get_ort_device_type(device_type: str) -> int:
    if instance(device_type, str, "device_type") not in _DEVICE_TYPES:
        raise InvalidArgument(f"There is no device type {device_type!r}. Use one of: {', '.join(_DEVICE_TYPES)}.")
    return _DEVICE_TYPES[device_type]


@dataclass(frozen=True)
class OrtDevice:
    """A device in onnxruntime's numbers. Making one does not show that it exists."""

    _type: int
    _memory: int
    _vendor: int
    _index: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        kind, vendor = get_ort_device_type(ort_device_name), integer(vendor_id, "vendor_id")
        vendor = _VENDORS.get(ort_device_name, 0) if vendor < 0 else vendor
        return OrtDevice(kind, OrtDeviceMemoryType.DEFAULT, vendor, integer(device_id, "device_id"))

    def device_id(self) -> int:
        return self._index

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return self._memory

    def _get_c_device(self) -> OrtDevice:
        return self
