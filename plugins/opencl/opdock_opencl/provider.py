"""The provider: what it accepts beyond having a kernel, and compiling a partition."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from opdock.plugin import Executable, Node, Partition, ProviderContext
from opdock.toolkit import WeightCache
from opdock.toolkit.recording import Recorder, RecordingProvider
from opdock_opencl.executable import OpenCLExecutable
from opdock_opencl.operators.registry import OPERATORS
from opdock_opencl.options import Options
from opdock_opencl.packing import OpenCLWeights
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.discovery import can_wait, open_device
from opdock_opencl.runtime.playback import Fitted, Playback
from opdock_opencl.runtime.trace import Choices
from opdock_opencl.schedules import Schedule, cpu_schedule, gpu_schedule
from opdock_opencl.tracing import OpenCLTrace
from opdock_opencl.tuning import Tuner

_LAYOUTS = {"auto": (True, False), "nhwc": (True,), "nchw": (False,)}
"""Whether channels come last, with the choice for an untuned partition first."""


class OpenCLProvider(RecordingProvider):
    checks_results = False  # a recording allocates them itself

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._options, self._tied = Options(**context.options), WeightCache()
        if not (context.is_listing and can_wait()):
            _ = self.device

    @cached_property
    def device(self) -> OpenCLDevice:  # type: ignore[override]
        return open_device(self._options.device or self._options.device_id)

    @property
    def identity(self) -> str:  # type: ignore[override]
        return str(self.device.identity)

    def check(self, node: Node) -> str | None:
        if reason := super().check(node):
            return reason
        doubles = any(value.dtype == np.float64 for value in (*node.operands, *node.results))
        return (
            "this device has no float64" if doubles and not self.device.has_float64 and self._computes(node) else None
        )

    def compile(self, graph: Partition) -> Executable:
        weights = OpenCLWeights(
            self.device, self._schedule(self.device.limits.group), self._options.winograd, self._tied
        )
        stages = self.lower(graph, OPERATORS, weights)
        executable = OpenCLExecutable(partial(self._recorder, graph, stages), self.device.limits.group)
        executable.weight_bytes = weights.nbytes
        return executable

    def _schedule(self, largest_group: int) -> Schedule:
        on_gpu = not self.device.is_cpu if self._options.schedule == "auto" else self._options.schedule == "gpu"
        return (gpu_schedule if on_gpu else cpu_schedule)(self.device.limits._replace(group=largest_group))

    def _recorder(self, graph: Partition, stages: Any, largest_group: int) -> Recorder[Fitted] | Tuner:
        schedule, layouts = self._schedule(largest_group), _LAYOUTS[self._options.layout]
        shapes_vary = any(value in graph.host_values or not _is_fixed(value.shape) for value in graph.inputs)

        def recorder(choices: Choices) -> Recorder[Fitted]:
            new_trace = partial(OpenCLTrace, schedule, choices, shapes_vary)
            return Recorder(
                graph, stages, new_trace, lambda made: Playback(self.device, len(graph.inputs), made).fitted
            )

        if self._options.tune:
            return Tuner(self.device, schedule, graph, layouts, self._options.winograd, recorder)
        return recorder(Choices(layouts[0]))

    def _computes(self, node: Node) -> bool:
        kernel = self.kernels.resolve(node)
        return isinstance(kernel, str) or not OPERATORS.only_moves(kernel.function)


def _is_fixed(shape: tuple[object, ...] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)
