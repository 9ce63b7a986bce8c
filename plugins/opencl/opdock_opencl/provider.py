"""The provider: what it accepts beyond having a kernel, and compiling a partition."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from opdock.plugin import Executable, Node, Partition, ProviderContext
from opdock.toolkit import parse_options
from opdock.toolkit.recording import Recorder, RecordingProvider
from opdock_opencl.executable import OpenCLExecutable
from opdock_opencl.operators.registry import OPERATORS
from opdock_opencl.packing import OpenCLWeights
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.discovery import open_device
from opdock_opencl.runtime.playback import Fitted, Playback
from opdock_opencl.runtime.trace import Choices
from opdock_opencl.schedules import cpu_schedule, gpu_schedule
from opdock_opencl.tracing import OpenCLTrace
from opdock_opencl.tuning import Tuner

_LAYOUTS = {"auto": (True, False), "nhwc": (True,), "nchw": (False,)}
"""Whether channels come last, with the choice for an untuned partition first."""


@dataclass(frozen=True)
class Options:
    device: str = ""
    device_id: str = ""
    """onnxruntime's name for a device's index."""
    layout: Literal["auto", "nchw", "nhwc"] = "auto"
    schedule: Literal["auto", "gpu", "cpu"] = "auto"
    tune: bool = False
    winograd: bool = True


class OpenCLProvider(RecordingProvider):
    device: OpenCLDevice

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._options = options = parse_options(Options, context)
        self.device = open_device(options.device or options.device_id)
        on_gpu = not self.device.is_cpu if options.schedule == "auto" else options.schedule == "gpu"
        self._schedule = (gpu_schedule if on_gpu else cpu_schedule)(self.device.limits)

    def check(self, node: Node) -> str | None:
        if reason := super().check(node):
            return reason
        doubles = any(value.dtype == np.float64 for value in (*node.operands, *node.results))
        return (
            "this device has no float64" if doubles and not self.device.has_float64 and self._computes(node) else None
        )

    def compile(self, graph: Partition) -> Executable:
        weights = OpenCLWeights(self.device, self._schedule, self._options.winograd)
        stages = self.lower(graph, OPERATORS, weights)
        shapes_vary = any(value in graph.host_values or not _is_fixed(value.shape) for value in graph.inputs)

        def recorder(choices: Choices) -> Recorder[Fitted]:
            new_trace = partial(OpenCLTrace, self._schedule, choices, shapes_vary)
            return Recorder(
                graph, stages, new_trace, lambda made: Playback(self.device, len(graph.inputs), made).fitted
            )

        layouts = _LAYOUTS[self._options.layout]
        if self._options.tune:
            tuner = Tuner(self.device, self._schedule, graph, layouts, self._options.winograd, recorder)
            executable = OpenCLExecutable(tuner)
        else:
            executable = OpenCLExecutable(recorder(Choices(layouts[0])))
        executable.weight_bytes = weights.nbytes
        return executable

    def _computes(self, node: Node) -> bool:
        kernel = self.kernels.resolve(node)
        return isinstance(kernel, str) or not OPERATORS.only_moves(kernel.function)


def _is_fixed(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)
