"""Timing each launch, for a trace in onnxruntime's format."""

import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdock._contract.device import Device
from opdock._contract.executable import Executable, Launch, RunContext
from opdock._ir.types import TensorType
from opdock._session.metadata import element_string

MAX_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_time_ns % 10**9:09}.json")
        self._events: list[dict[str, Any]] = []

    def record(self, name: str, start: float | None = None, category: str = "Session", **arguments: Any) -> None:
        """Add an event that ends now. It began at `start`, or else with the profile."""
        start = start or self._origin
        if len(self._events) < MAX_EVENTS:
            times = {"ts": round((start - self._origin) * 1e6), "dur": round((time.perf_counter() - start) * 1e6)}
            thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, **thread, **times, "ph": "X", "name": name, "args": arguments})

    def run(
        self, executable: Executable, inputs: Sequence[Any], context: RunContext, devices: set[Device]
    ) -> Sequence[Any]:
        began = time.perf_counter()
        launches = executable.launches(inputs, context)
        try:
            while True:
                context.check()
                start = time.perf_counter()
                launch = next(launches)
                for device in devices:
                    device.wait()
                self._record_launch(launch, start)
        except StopIteration as finished:
            self.record("model_run", began)
            return finished.value

    def write(self) -> str:
        self._path.write_text(json.dumps(self._events, indent=0))
        return str(self._path)

    def _record_launch(self, launch: Launch, start: float) -> None:
        name, op_type = (launch.nodes[0].name, launch.nodes[0].op_type) if launch.nodes else (launch.kernel,) * 2
        self.record(
            f"{name}_kernel_time",
            start,
            "Node",
            op_name=op_type,
            provider=launch.provider,
            kernel=launch.kernel,
            input_type_shape=_shapes(launch.inputs),
            output_type_shape=_shapes(launch.outputs),
        )


def _shapes(types: Sequence[TensorType]) -> list[dict[str, Any]]:
    return [{element_string(kind.dtype): kind.shape} for kind in types]
