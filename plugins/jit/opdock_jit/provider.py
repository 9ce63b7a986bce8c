"""The provider: its options, and what it accepts beyond having a kernel."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from opdock.errors import InvalidArgument
from opdock.plugin import Executable, Node, Partition, ProviderContext
from opdock.toolkit.recording import Recorder, RecordingProvider
from opdock_jit.codegen.compiler import compiler_for
from opdock_jit.codegen.target import host_target
from opdock_jit.executable import JitExecutable
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.runtime.arena import Arena
from opdock_jit.runtime.native import MOST_THREADS
from opdock_jit.runtime.playback import Playback
from opdock_jit.runtime.weights import WeightStore
from opdock_jit.tracing import JitTrace

_CHOICES: Mapping[str, Mapping[str, Any]] = {
    "winograd": {"true": True, "1": True, "false": False, "0": False},
    "vector_width": {"4": 4, "8": 8, "16": 16},
}


class JitProvider(RecordingProvider):
    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        options = {name: _choice(name, value) for name, value in context.options.items()}
        self._compiler = compiler_for(host_target(options.get("vector_width")))
        self._winograd = options.get("winograd", True)
        self._threads = min(context.threads, MOST_THREADS)
        self._arenas: list[Arena] = []
        """The idle ones. Partitions run one after another, so they share them."""

    def check(self, node: Node) -> str | None:
        halves = any(value.dtype == np.float16 for value in (*node.operands, *node.results))
        lacking = halves and not self._compiler.target.converts_float16
        return super().check(node) or ("this processor cannot convert float16" if lacking else None)

    def compile(self, graph: Partition) -> Executable:
        store = WeightStore(self._compiler.target, self._winograd)
        stages = self.lower(graph, OPERATORS, store)
        new_trace = partial(JitTrace, self._compiler, self._threads)
        prepare = partial(Playback, inputs=len(graph.inputs), threads=self._threads)
        executable = JitExecutable(Recorder(graph, stages, new_trace, prepare), self._threads, self._arenas)
        executable.weight_bytes = store.nbytes
        return executable


def _choice(name: str, value: Any) -> Any:
    if name not in _CHOICES:
        raise InvalidArgument(f"cpu-jit has no option {name!r}. Its options are {' and '.join(_CHOICES)}.")
    if str(value).lower() not in _CHOICES[name]:
        raise InvalidArgument(f"cpu-jit's option {name} is {value!r}, and must be one of {', '.join(_CHOICES[name])}.")
    return _CHOICES[name][str(value).lower()]
