"""The provider's options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opdock.errors import InvalidArgument

_SWITCH = {"true": True, "1": True, "false": False, "0": False}
_CHOICES: Mapping[str, Mapping[str, Any]] = {
    "layout": {name: name for name in ("auto", "nchw", "nhwc")},
    "schedule": {name: name for name in ("auto", "gpu", "cpu")},
    "tune": _SWITCH,
    "winograd": _SWITCH,
}


@dataclass(frozen=True)
class Options:
    device: str = ""
    layout: str = "auto"
    schedule: str = "auto"
    tune: bool = False
    winograd: bool = True

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        """Any value may come as text. `device_id` is onnxruntime's name for a device's index."""
        values: dict[str, Any] = {}
        for name, value in given.items():
            if name in ("device", "device_id"):
                values["device"] = "" if value is None else str(value)
            elif name not in _CHOICES:
                raise InvalidArgument(f"opencl-gpu has no option {name!r}. It has device, {', '.join(_CHOICES)}.")
            elif str(value).lower() in _CHOICES[name]:
                values[name] = _CHOICES[name][str(value).lower()]
            else:
                raise InvalidArgument(f"opencl-gpu's {name} is {value!r}. Use one of {', '.join(_CHOICES[name])}.")
        return cls(**values)
