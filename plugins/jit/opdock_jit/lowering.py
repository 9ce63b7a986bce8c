"""A partition's nodes as stages that, given the shapes of a run, record its launches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opdock.plugin import Array, HostFunction, Kernel, Node, Partition, Provider, Value, dtype_name, node_error
from opdock.toolkit import WeightCache
from opdock_jit.fusion import Cluster, clusters
from opdock_jit.operators.registry import POINTWISE, PRODUCERS, Packing
from opdock_jit.routines.elementwise import apply_tail, evaluate
from opdock_jit.routines.formula import Formula, Leaf, Step, Tail
from opdock_jit.runtime.tensor import Tensor, broadcast_shapes
from opdock_jit.runtime.trace import Source, Trace
from opdock_jit.runtime.weights import WeightStore, widened

Values = dict[Value, Any]
"""What each value is during a recording: a tensor, or an array if the host has worked it out."""
_Fetch = Callable[[Values], Any]


class Stage(NamedTuple):
    reads: Sequence[Value]
    writes: Sequence[Value | None]
    record: Callable[[Trace, Values], Sequence[Any]]
    """Records its launches, and gives what it writes."""


class Described(NamedTuple):
    """All that errors and profiles need of a tensor."""

    shape: tuple[int, ...]
    dtype: Any


def described(items: Sequence[Any]) -> list[Described]:
    kept = (item for item in items if item is not None)
    return [Described(item.shape, np.dtype(item.dtype)) for item in kept]


def working_dtype(value: Value) -> str:
    name = dtype_name(value.dtype) if value.dtype is not None else ""
    return "float32" if name == "float16" else name


class Lowering:
    def __init__(self, provider: Provider, graph: Partition, store: WeightStore, shared: WeightCache) -> None:
        self._provider, self._graph, self._store, self._shared = provider, graph, store, shared
        self._constants: dict[Value, Tensor] = {}
        resolved = {node: provider.kernels.resolve(node) for node in graph.nodes if node not in graph.host_nodes}
        self._kernels = {node: kernel for node, kernel in resolved.items() if isinstance(kernel, Kernel)}

    @property
    def constant_bytes(self) -> int:
        return sum(tensor.buffer.size for tensor in self._constants.values())

    def stages(self) -> list[Stage]:
        pointwise, producers = (
            {node for node, kernel in self._kernels.items() if kernel.function in kind}
            for kind in (POINTWISE, PRODUCERS)
        )
        stages: list[Stage] = []
        for cluster in clusters(self._graph, pointwise, producers):
            nodes = cluster.nodes
            inside = {value for node in nodes for value in node.results}
            reads = [value for node in nodes for value in node.operands if value.const is None and value not in inside]
            if cluster.head is not None and cluster.head in self._graph.host_nodes:
                fetches = [self._fetch(value, on_host=True) for value in cluster.head.inputs]
                record: Any = partial(_on_host, self._graph.host_nodes[cluster.head], fetches)
            else:
                head = None if cluster.head is None else self._head(cluster.head)
                chain = self._chain(cluster) if cluster.chain else None
                record = _Fused(tuple(nodes), head, cluster.head in producers, chain)
            stages.append(Stage(reads, nodes[-1].outputs, record))
        return stages

    def _head(self, node: Node) -> tuple[Callable[..., Any], list[_Fetch]]:
        function, on_host = self._kernels[node].bind(node), self._provider.host_inputs(node)
        packed: Collection[int] = ()
        if isinstance(function, Packing):
            types = tuple(value and value.dtype for value in (*node.inputs, *node.outputs))
            recipe = self._kernels[node], frozenset(node.attributes.items()), types, function.variant(node)
            constants = [value and value.const for value in node.inputs]
            function = self._shared.get(constants, recipe, partial(self._pack, function, node))
            packed = function.taken
        return function, [
            self._fetch(None if at in packed else item, at in on_host) for at, item in enumerate(node.inputs)
        ]

    def _pack(self, function: Packing, node: Node) -> Any:
        with _blaming(node, [value.const for value in node.operands]):
            function.taken = function.pack(node, self._store)
        return function

    def _chain(self, cluster: Cluster) -> tuple[Formula, list[_Fetch]]:
        incoming = cluster.head.results[0] if cluster.head else None
        results = [node.results[0] for node in cluster.chain]
        operands = dict.fromkeys(value for node in cluster.chain for value in node.operands)
        leaves = [value for value in operands if value is not incoming and value not in results]
        positions = {value: position for position, value in enumerate([incoming, *leaves, *results])}
        steps = []
        for node in cluster.chain:
            bound: Any = self._kernels[node].bind(node)
            arguments = tuple(value and positions[value] for value in node.inputs)
            steps.append(Step(bound.func, arguments, tuple(sorted(bound.keywords.items()))))
        kinds = tuple(
            Leaf(working_dtype(value), value.shape is not None and set(value.shape) <= {1}) for value in leaves
        )
        return Formula(kinds, tuple(steps), working_dtype(results[-1])), [self._fetch(value, False) for value in leaves]

    def _fetch(self, value: Value | None, on_host: bool) -> _Fetch:
        if value is None:
            return partial(_fixed, None)
        if value.const is None:
            return partial(_variable if on_host or value not in self._graph.host_values else _uploaded, value)
        if not on_host and value not in self._constants:
            array = self._shared.get([value.const], None, partial(widened, value.const))
            self._constants[value] = Tensor.constant(array)
        return partial(_fixed, value.const if on_host else self._constants[value])


def _fixed(item: Tensor | Array | None, values: Values) -> Any:
    return item


def _variable(value: Value, values: Values) -> Any:
    return values[value]


def _uploaded(value: Value, values: Values) -> Tensor:
    return Tensor.constant(widened(values[value]))


def _on_host(function: HostFunction, fetches: Sequence[_Fetch], trace: Trace, values: Values) -> Sequence[Any]:
    return function([fetch(values) for fetch in fetches])


@dataclass(frozen=True)
class _Fused:
    nodes: tuple[Node, ...]
    head: tuple[Callable[..., Any], list[_Fetch]] | None
    takes_tail: bool
    chain: tuple[Formula, list[_Fetch]] | None

    def __call__(self, trace: Trace, values: Values) -> Sequence[Tensor]:
        tail = Tail((self.chain[0],), tuple(fetch(values) for fetch in self.chain[1])) if self.chain else Tail()
        inputs = [fetch(values) for fetch in self.head[1]] if self.head else tail.operands
        trace.source = Source(self.nodes, inputs, [])
        try:
            results = self._record(trace, tail, inputs)
        except Exception:
            # The tail may be larger than the head's result. If instead a node is at fault, this finds which.
            results = self._record_apart(trace, tail, inputs)
        trace.source.outputs.extend(results[: len(self.nodes[-1].outputs)] if isinstance(results, tuple) else [results])
        return trace.source.outputs

    def _record(self, trace: Trace, tail: Tail, inputs: Sequence[Any]) -> Any:
        if self.head is None:
            return evaluate(trace, tail)
        return self.head[0](trace, tail, *inputs) if self.takes_tail else self.head[0](trace, *inputs)

    def _record_apart(self, trace: Trace, tail: Tail, inputs: Sequence[Any]) -> Any:
        result = None
        if self.head is not None:
            with _blaming(self.nodes[0], inputs):
                result = self._record(trace, Tail(), inputs)
        if self.chain is None:
            return result
        shapes: list[Any] = [result, *tail.operands]
        for node, step in zip(self.nodes[self.head is not None :], self.chain[0].steps):
            operands = [shapes[position] for position in step.arguments if position is not None]
            with _blaming(node, operands):
                shapes.append(
                    trace.empty(broadcast_shapes(*(each.shape for each in operands)), working_dtype(node.results[0]))
                )
        return evaluate(trace, tail) if result is None else apply_tail(trace, tail, result)


@contextmanager
def _blaming(node: Node, inputs: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, ArithmeticError, MemoryError) as error:
        raise node_error(node, described(inputs), error) from error
