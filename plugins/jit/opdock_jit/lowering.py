"""From a partition's graph to what records it. A run that a saved recording serves never imports this."""

from functools import partial

from opdock.plugin import Array, Partition
from opdock.toolkit import WeightCache
from opdock.toolkit.recording import Recording, RecordingProvider
from opdock_jit.codegen.compiler import compiler_for
from opdock_jit.codegen.target import Target, host_target
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.packing import JitWeights
from opdock_jit.runtime.layout import lay_out, routines_of
from opdock_jit.runtime.playback import Playback
from opdock_jit.runtime.services import Service, service_address
from opdock_jit.tracing import JitTrace


class Lowered:
    """`packs` are the packed weights of an earlier lowering, which are not packed again."""

    def __init__(
        self,
        provider: RecordingProvider,
        graph: Partition,
        target: Target,
        threads: int,
        winograd: bool,
        tied: WeightCache,
        packs: dict[str, Array],
    ) -> None:
        store = JitWeights(target, winograd, tied, graph.all_nodes(), packs)
        self.stages = provider.lower(graph, OPERATORS, store)
        self.packs, self.weight_bytes = store.packs, store.nbytes
        self.new_trace = partial(JitTrace, target, threads)
        self._compiler, self._inputs, self._threads = compiler_for(target), len(graph.inputs), threads

    def lay_out(self, recording: Recording) -> Playback:
        """What any replay needs is compiled along with the recording's own routines."""
        services = [Service.REPLAY, Service.FIT, *[Service.SERVE] * (self._threads > 1)]
        routines = routines_of(recording) + [
            each.routine for each in services if self._compiler.target == host_target()
        ]
        self._compiler.compile(routines, self._threads, recording.check)
        for service in services:
            service_address(service)
        return lay_out(recording, self._compiler.code, self._inputs, self._threads)
