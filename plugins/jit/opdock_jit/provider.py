"""The provider: its options, and what it accepts beyond having a kernel."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from opdock.plugin import Executable, Node, Partition, ProviderContext
from opdock.toolkit import WeightCache, parse_options
from opdock.toolkit.recording import Recorder, RecordingProvider, WholeLoop
from opdock_jit.codegen.compiler import compiler_for
from opdock_jit.codegen.target import host_target
from opdock_jit.executable import JitExecutable
from opdock_jit.loops import repeat
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.packing import JitWeights
from opdock_jit.runtime.arena import Arenas
from opdock_jit.runtime.native import MOST_THREADS
from opdock_jit.runtime.playback import Playback
from opdock_jit.tracing import JitTrace


@dataclass(frozen=True)
class Options:
    winograd: bool = True
    vector_width: Literal[4, 8, 16, None] = None


class JitProvider(RecordingProvider):
    takes_control_flow = True
    quantization = "integers"

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._options = parse_options(Options, context)
        self._compiler = compiler_for(host_target(self._options.vector_width))
        self._threads = min(context.threads, MOST_THREADS)
        self._arenas, self._tied = Arenas(), WeightCache()

    def check(self, node: Node) -> str | None:
        halves = any(value.dtype == np.float16 for value in (*node.operands, *node.results))
        lacking = halves and not self._compiler.target.converts_float16
        return super().check(node) or ("this processor cannot convert float16" if lacking else None)

    def compile(self, graph: Partition) -> Executable:
        is_loop = any(node.op_type != "If" for node in graph.bodies)
        return WholeLoop(graph, self._compile_recorded, repeat) if is_loop else self._compile_recorded(graph)

    def _compile_recorded(self, graph: Partition) -> Executable:
        store = JitWeights(self._compiler.target, self._options.winograd, self._tied)
        stages = self.lower(graph, OPERATORS, store)
        new_trace = partial(JitTrace, self._compiler, self._threads)
        prepare = partial(Playback, inputs=len(graph.inputs), threads=self._threads)
        executable = JitExecutable(Recorder(graph, stages, new_trace, prepare), self._threads, self._arenas)
        executable.weight_bytes = store.nbytes
        return executable
