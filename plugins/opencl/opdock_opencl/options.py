"""What a user may set."""

from dataclasses import dataclass
from typing import Annotated, Literal


@dataclass(frozen=True)
class Options:
    device: Annotated[str, "A device's index, or a part of its name"] = ""
    device_id: Annotated[str, "onnxruntime's name for a device's index"] = ""
    layout: Annotated[Literal["auto", "nchw", "nhwc"], "Where images have their channels"] = "auto"
    schedule: Annotated[Literal["auto", "gpu", "cpu"], "The kind of device that kernels are shaped for"] = "auto"
    tune: Annotated[bool, "Whether to time the kernels' variants and keep the fastest"] = False
    winograd: Annotated[bool, "Whether convolutions may use Winograd's method"] = True
