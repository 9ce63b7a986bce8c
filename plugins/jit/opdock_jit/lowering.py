"""From a partition's graph to what records it. A run that a saved recording serves never imports this."""

from functools import partial

from opdock.plugin import Array, Partition
from opdock.toolkit import WeightCache
from opdock.toolkit.recording import RecordingProvider
from opdock_jit.codegen.compiler import compiler_for
from opdock_jit.codegen.target import Target
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.packing import JitWeights
from opdock_jit.runtime.layout import lay_out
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
        self.new_trace = partial(JitTrace, compiler_for(target), threads)
        self.lay_out = partial(lay_out, inputs=len(graph.inputs), threads=threads)
