"""The provider: its options, what it accepts beyond having a kernel, and what it saves."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opdock.plugin import Array, Executable, Node, Partition, ProviderContext
from opdock.toolkit import WeightCache, uninterrupted
from opdock.toolkit.recording import Recorder, RecordingProvider
from opdock_jit import machine
from opdock_jit.executable import JitExecutable
from opdock_jit.options import Options
from opdock_jit.runtime.arena import Arenas
from opdock_jit.runtime.board import MOST_THREADS
from opdock_jit.runtime.playback import Fitted
from opdock_jit.saving import load_recordings, save_recordings

if TYPE_CHECKING:  # these import LLVM
    from opdock_jit.codegen.target import Target
    from opdock_jit.lowering import Lowered


class JitProvider(RecordingProvider):
    takes_control_flow = True
    quantization = "integers"
    checks_results = False  # a recording allocates them itself, and a small run has no microsecond to spare

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self.identity = machine.identity()
        self._options = Options(**context.options)
        self._threads, self._save_again = min(context.threads, MOST_THREADS), context.save_again
        self._arenas, self._tied = Arenas(), WeightCache()
        self._loaded_work: list[weakref.ref[_Work]] = []

    def check(self, node: Node) -> str | None:
        halves = any(value.dtype == np.float16 for value in (*node.operands, *node.results))
        lacking = halves and not self._target().converts_float16
        return super().check(node) or ("this processor cannot convert float16" if lacking else None)

    def compile(self, graph: Partition) -> Executable:
        is_loop = any(node.op_type != "If" for node in graph.bodies)
        return _whole(graph, is_loop, partial(self._compiled, is_loop))

    def load(self, graph: Partition, saved: Any) -> Executable | None:
        if saved["matrix_registers"] and not machine.may_use_matrix_registers():
            return None
        return _whole(graph, saved["is_loop"], partial(self._loaded, saved))

    def _compiled(self, is_loop: bool, graph: Partition) -> Executable:
        work = _Work(partial(self._lowered, graph), {})
        return self._executable(graph, work, is_loop, work.lowered().weight_bytes)

    def _loaded(self, saved: Any, graph: Partition) -> Executable:
        work = _Work(partial(self._lowered, graph), saved["packs"])
        self._loaded_work.append(weakref.ref(work))
        executable = self._executable(graph, work, saved["is_loop"], saved["weight_bytes"])
        load_recordings(executable.recorder, graph, saved["recordings"])
        return executable

    def _executable(self, graph: Partition, work: _Work, is_loop: bool, weight_bytes: int) -> JitExecutable:
        recorder = Recorder[Fitted](
            graph,
            lambda: work.lowered().stages,
            lambda: work.lowered().new_trace(),
            lambda recording: work.lowered().lay_out(recording),
            self._save_again,
        )

        def save() -> Any:
            return {
                "is_loop": is_loop,
                "weight_bytes": weight_bytes,
                "packs": work.packs,  # before the recordings, which hold views of them
                "recordings": save_recordings(recorder, graph),
                "matrix_registers": machine.has_asked_for_matrix_registers(),
            }

        executable = JitExecutable(recorder, self._threads, self._arenas, save)
        executable.weight_bytes = weight_bytes
        return executable

    def _lowered(self, graph: Partition, packs: dict[str, Array]) -> Lowered:
        with uninterrupted():
            from opdock_jit.lowering import Lowered

        # Partitions share packed weights in the order that they were lowered in, so the earlier ones come first.
        waiting, self._loaded_work = self._loaded_work, []
        for at, work in enumerate(each() for each in waiting):
            if work and work.packs is packs:
                self._loaded_work = waiting[at + 1 :]
                break
            if work:
                work.lowered()
        return Lowered(self, graph, self._target(), self._threads, self._options.winograd, self._tied, packs)

    @uninterrupted()
    def _target(self) -> Target:
        from opdock_jit.codegen.target import host_target

        return host_target(self._options.vector_width)


class _Work:
    """A partition's packed weights, and its stages once a recording has needed them. At worst two threads make them."""

    def __init__(self, lower: Callable[[dict[str, Array]], Lowered], packs: dict[str, Array]) -> None:
        self._lower, self.packs = lower, packs
        self._lowered: Lowered | None = None

    def lowered(self) -> Lowered:
        if self._lowered is None:
            lowered = self._lower(self.packs)
            self._lowered, self.packs = lowered, lowered.packs
        return self._lowered


def _whole(graph: Partition, is_loop: bool, make: Callable[[Partition], Executable]) -> Executable:
    if not is_loop:
        return make(graph)
    with uninterrupted():
        from opdock.toolkit.recording import WholeLoop
        from opdock_jit.loops import repeat

    return WholeLoop(graph, make, repeat)
