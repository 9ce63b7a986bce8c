"""A trace of launches in onnxruntime's format."""

import json
import os
import threading
import time
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from opdock._contract.executable import Launches, RunContext
from opdock._contract.provider import Provider
from opdock._ir.types import TensorType, onnx_type_name
from opdock._session.logs import log
from opdock._session.timing import MAX_LAUNCHES, Timed, time_launches
from opdock._writing import write_files
from opdock.errors import OpdockError


class Profiler:
    def __init__(self, prefix: str = "") -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_time_ns % 10**9:09}.json")
        self._place = self._path.absolute()  # the program may change its folder
        self._events: list[dict[str, Any]] = []
        self._is_written = False

    def record_loading(self) -> None:
        self._add("Session", "session_initialization", self._origin, time.perf_counter() - self._origin)

    def run(
        self, launches: Launches, context: RunContext, providers: Sequence[Provider]
    ) -> tuple[Sequence[Any], list[Timed]]:
        """Time a run, and add it to the trace."""
        start = time.perf_counter()
        outputs, timed = time_launches(launches, context, providers)
        seconds = time.perf_counter() - start
        for each in timed:
            self._add_launch(each)
        self._add("Session", "model_run", start, seconds)
        return outputs, timed

    def serialized(self) -> bytes:
        return json.dumps(self._events, indent=0).encode()

    def write(self) -> str:
        write_files({self._place: self.serialized()})
        self._is_written = True
        return str(self._path if self._path.absolute() == self._place else self._place)

    def write_after(self, owner: object) -> None:
        """Write the trace when `owner` is collected or the process ends, unless that has been done by then."""
        process = os.getpid()

        def finish() -> None:
            try:
                if not self._is_written and os.getpid() == process:
                    self.write()
            except OpdockError as error:
                log.warning("The profile is lost: %s", error)

        weakref.finalize(owner, finish)

    def _add(self, category: str, name: str, start: float, seconds: float, **arguments: Any) -> None:
        if len(self._events) < MAX_LAUNCHES:
            times = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, **thread, **times, "ph": "X", "name": name, "args": arguments})

    def _add_launch(self, timed: Timed) -> None:
        launch = timed.launch
        name, op_type = (launch.nodes[0].name, launch.nodes[0].op_type) if launch.nodes else (launch.kernel,) * 2
        self._add(
            "Node",
            f"{name}_kernel_time",
            timed.start,
            timed.seconds,
            op_name=op_type,
            provider=launch.provider,
            kernel=launch.kernel,
            input_type_shape=_shapes(launch.inputs),
            output_type_shape=_shapes(launch.outputs),
        )


def _shapes(types: Iterable[TensorType]) -> list[dict[str, Any]]:
    return [{onnx_type_name(kind.dtype): kind.shape} for kind in types]
