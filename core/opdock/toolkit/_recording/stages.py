"""A partition's nodes as stages that, given the shapes of a run, record its launches."""

import hashlib
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto

from opdock._contract.executable import node_error
from opdock._contract.kernels import Kernel
from opdock._contract.provider import HostFunction, Partition, Provider
from opdock._contract.weights import WeightCache
from opdock._ir.float16 import as_computed, is_float16, rounds
from opdock._ir.graph import Node, Value
from opdock._ir.types import Array, dtype_name
from opdock.toolkit._operators.many_inputs import in_pieces_if_wide
from opdock.toolkit._recording.clusters import Cluster, clusters
from opdock.toolkit._recording.epilogues import CannotFuse, Epilogue, Formula, Leaf, Operation
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.primitives import CallSite, types_of
from opdock.toolkit._recording.size_arrays import compute, plain
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes, widened
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore

Values = dict[Value, Any]
"""What each value is during a recording: a tensor, or an array if the host has worked it out."""
_Fetch = Callable[[Trace, Values], Any]
_SELECTING = frozenset({"Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
"""These take float16 as it is, so that only what they select is widened."""
_REFUSALS = (ValueError, LookupError, ArithmeticError, MemoryError)


class Stage(NamedTuple):
    node: Node
    writes: Sequence[Value | None]
    record: Callable[[Trace, Values], Sequence[Any]]
    """Records its launches, and gives what it writes."""
    record_apart: Callable[[Trace, Values], Sequence[Any]] | None = None
    """The same in more launches, for a new trace, if `record` raises `CannotFuse`."""


class Choice(NamedTuple):
    """An If. The stages of either branch write its outputs."""

    node: Node
    condition: _Fetch
    branches: tuple["Stages", "Stages"]


Stages: TypeAlias = Sequence[Stage | Choice]


class _Chain(NamedTuple):
    formula: Formula
    leaves: Sequence[Value]
    fetches: Sequence[_Fetch]

    def epilogue(self, trace: Trace, values: Values) -> Epilogue:
        return Epilogue((self.formula,), tuple(fetch(trace, values) for fetch in self.fetches))


def _working_dtype(value: Value) -> str:
    name = dtype_name(value.dtype) if value.dtype is not None else ""
    return "float32" if name == "float16" else name


def _digest(attributes: Mapping[str, Any]) -> bytes:
    """They may be arrays, which have no hash, or the long lists of a forest, which a key must not keep alive."""
    digest = hashlib.sha256()
    for item in sorted(attributes.items()):
        digest.update(pickle.dumps(item))
    return digest.digest()


def _stated_inputs(node: Node) -> Sequence[Value | None]:
    """Clip's bounds as scalars. One that is left out is the limit of its type, which float32 could not tell."""
    if node.operator != "Clip" or node.version < 11:
        return node.inputs
    x, inputs = node.operands[0], [node.input(at) for at in range(3)]
    for at, limit in (1, "min"), (2, "max"):
        if (bound := node.constant(at)) is not None and bound.ndim:
            inputs[at] = Value.constant("", bound.reshape(()))
        elif inputs[at] is None and x.dtype is not None and x.dtype.kind == "f":
            inputs[at] = Value.constant("", np.array(getattr(np.finfo(x.dtype), limit)))
    return inputs


class Lowering:
    def __init__(self, provider: Provider, graph: Partition, store: WeightStore, shared: WeightCache) -> None:
        self._provider, self._graph, self._store, self._shared = provider, graph, store, shared
        resolved = {node: provider.kernels.resolve(node) for node in graph.nodes if node not in graph.host_nodes}
        self._kernels = {node: in_pieces_if_wide(k, node) for node, k in resolved.items() if isinstance(k, Kernel)}

    def stages(self, operators: OperatorSet) -> list[Stage | Choice]:
        pointwise, producers = (
            {node for node, kernel in self._kernels.items() if operators.kind(kernel.function) == kind}
            for kind in ("pointwise", "producer")
        )
        stages: list[Stage | Choice] = []
        for cluster in clusters(self._graph, pointwise, producers):
            nodes = cluster.nodes
            if cluster.head is not None and cluster.head in self._graph.host_nodes:
                fetches = [self._fetch(value, on_host=True) for value in cluster.head.inputs]
                on_host = partial(_on_host, cluster.head, self._graph.host_nodes[cluster.head], fetches)
                stages.append(Stage(nodes[0], nodes[-1].outputs, on_host))
            elif cluster.head is not None and cluster.head in self._graph.bodies:
                stages.append(self._choice(cluster.head, operators))
            else:
                head = None if cluster.head is None else self._head(cluster.head, operators)
                chain = self._chain(cluster) if cluster.chain else None
                fused = _Fused(tuple(nodes), head, cluster.head in producers, chain)
                stages.append(Stage(nodes[0], nodes[-1].outputs, fused.record, chain and fused.record_apart))
        return stages

    def _choice(self, node: Node, operators: OperatorSet) -> Choice:
        def branch(body: Partition) -> Stages:
            captures = {inner: outer for inner, outer in zip(body.inputs, node.captures) if inner.const is None}
            fetches = [self._fetch_as_stored(outer, inner in body.host_values) for inner, outer in captures.items()]
            results = [partial(_variable, value) for value in body.outputs]
            return [
                Stage(node, list(captures), partial(_fetched, node, fetches)),
                *Lowering(self._provider, body, self._store, self._shared).stages(operators),
                Stage(node, node.outputs, partial(_fetched, node, results)),
            ]

        condition, bodies = self._fetch(node.inputs[0], on_host=True), self._graph.bodies[node]
        return Choice(node, condition, (branch(bodies["then_branch"]), branch(bodies["else_branch"])))

    def _head(self, node: Node, operators: OperatorSet) -> tuple[Callable[..., Any], list[_Fetch]]:
        function, on_host = self._kernels[node].bind(node), self._provider.host_inputs(node)
        packed: Collection[int] = ()
        if isinstance(function, Packing):
            types = tuple(value and value.dtype for value in (*node.inputs, *node.outputs))
            recipe = self._kernels[node], _digest(node.attributes), types, function.variant(node)
            constants = [value and value.const for value in node.inputs]
            function = self._shared.get(constants, recipe, partial(self._pack, function, node))
            packed = function.taken
        fetches = [self._fetch(None if at in packed else item, at in on_host) for at, item in enumerate(node.inputs)]
        if not operators.takes_sizes(self._kernels[node].function):
            fetches = [partial(_plain, fetch) if at in on_host else fetch for at, fetch in enumerate(fetches)]
        for at in [0] if node.operator in _SELECTING else operators.as_stored(self._kernels[node].function):
            if at not in packed and (value := node.input(at)) is not None:
                fetches[at] = self._fetch_as_stored(value, False)
        return function, fetches

    def _pack(self, function: Packing, node: Node) -> "_Packed":
        self._store.node = node
        with _blaming(node, [value.const for value in node.operands]):
            return _Packed(function, function.pack(node, self._store))

    def _chain(self, cluster: Cluster) -> _Chain:
        incoming = cluster.head.results[0] if cluster.head else None
        results = [node.results[0] for node in cluster.chain]
        inputs = {node: _stated_inputs(node) for node in cluster.chain}
        operands = dict.fromkeys(value for each in inputs.values() for value in each if value is not None)
        leaves = [value for value in operands if value is not incoming and value not in results]
        positions = {value: position for position, value in enumerate([incoming, *leaves])}
        steps: list[Operation] = []
        for node in cluster.chain:
            bound: Any = self._kernels[node].bind(as_computed(node))
            arguments = tuple(value and positions[value] for value in inputs[node])
            if (
                node.operator == "Cast" and rounds(node) and is_float16(node.inputs[0])
            ):  # a Cast reads what float16 would hold
                steps.append(
                    Operation(
                        bound.func, arguments, tuple(sorted({**bound.keywords, "to": TensorProto.FLOAT16}.items()))
                    )
                )
                arguments = (len(leaves) + len(steps),)
            steps.append(Operation(bound.func, arguments, tuple(sorted(bound.keywords.items()))))
            positions[node.results[0]] = len(leaves) + len(steps)
        kinds = tuple(
            Leaf(_working_dtype(value), value.shape is not None and set(value.shape) <= {1}) for value in leaves
        )
        formula = Formula(kinds, tuple(steps), _working_dtype(results[-1]))
        return _Chain(formula, leaves, [self._fetch(value, False) for value in leaves])

    def _fetch(self, value: Value | None, on_host: bool) -> _Fetch:
        if value is None:
            return partial(_fixed, None)
        if value.const is None:
            return partial(_variable if on_host else _uploaded if value in self._graph.host_values else _widened, value)
        if on_host:
            return partial(_fixed, value.const)
        return partial(_fixed, self._shared.get([value.const], None, partial(self._store_constant, value.const)))

    def _fetch_as_stored(self, value: Value, on_host: bool) -> _Fetch:
        """float16 is not widened."""
        is_tensor = value.const is None and value not in self._graph.host_values
        return partial(_variable, value) if is_tensor else self._fetch(value, on_host)

    def _store_constant(self, array: Array) -> Tensor:
        return self._store.constant(widened(array))


@dataclass(frozen=True)
class _Packed:
    kernel: Any
    taken: Collection[int]

    def __call__(self, *arguments: Any) -> Any:
        return self.kernel(*arguments)


def _fixed(item: Tensor | Array | None, trace: Trace, values: Values) -> Any:
    return item


def _variable(value: Value, trace: Trace, values: Values) -> Any:
    return values[value]


def _plain(fetch: _Fetch, trace: Trace, values: Values) -> Any:
    return plain(fetch(trace, values))


def _widened(value: Value, trace: Trace, values: Values) -> Tensor:
    x = values[value]
    return trace.copy(x, trace.empty(x.shape, order=x.order), "widen") if x.dtype == "float16" else x


def _uploaded(value: Value, trace: Trace, values: Values) -> Tensor:
    return trace.uploaded(values[value])


def _fetched(node: Node, fetches: Sequence[_Fetch], trace: Trace, values: Values) -> list[Any]:
    trace.site = CallSite((node,), (), [])
    return [fetch(trace, values) for fetch in fetches]


def _on_host(node: Node, function: HostFunction, fetches: Sequence[_Fetch], trace: Trace, values: Values) -> Any:
    return compute(node, function, [fetch(trace, values) for fetch in fetches])


@dataclass(frozen=True)
class _Fused:
    nodes: tuple[Node, ...]
    head: tuple[Callable[..., Any], list[_Fetch]] | None
    takes_epilogue: bool
    chain: _Chain | None

    def record(self, trace: Trace, values: Values) -> Sequence[Tensor]:
        epilogue, inputs = self._begin(trace, values)
        try:
            results = trace.evaluate(epilogue) if self.head is None else self._record_head(trace, epilogue, inputs)
        except _REFUSALS as error:
            if self.chain and isinstance(error, CannotFuse):
                raise
            raise trace.site.error(error) from error
        trace.site.outputs.extend(results[: len(self.nodes[-1].outputs)] if isinstance(results, tuple) else [results])
        return trace.site.outputs

    def record_apart(self, trace: Trace, values: Values) -> Sequence[Tensor]:
        """The epilogue may be larger than the head's result. If instead a node is at fault, this finds which."""
        assert self.chain is not None
        epilogue, inputs = self._begin(trace, values)
        with _blaming(self.nodes[0], inputs):
            result = self.head and self._record_head(trace, Epilogue(), inputs)
        shapes = dict(zip(self.chain.leaves, epilogue.operands))
        if result is not None:
            shapes[self.nodes[0].results[0]] = result
        for node in self.nodes[self.head is not None :]:
            operands = [shapes[value] for value in node.operands if value in shapes]
            with _blaming(node, operands):
                shape = broadcast_shapes(*(each.shape for each in operands))
                shapes[node.results[0]] = trace.empty(shape, _working_dtype(node.results[0]))
        with _blaming(self.nodes[-1], epilogue.operands):
            trace.site.outputs.append(
                trace.evaluate(epilogue) if result is None else trace.apply_epilogue(epilogue, result)
            )
        return trace.site.outputs

    def _begin(self, trace: Trace, values: Values) -> tuple[Epilogue, Sequence[Any]]:
        trace.site = CallSite(self.nodes, inputs := list[Any](), [])
        epilogue = self.chain.epilogue(trace, values) if self.chain else Epilogue()
        inputs += [fetch(trace, values) for fetch in self.head[1]] if self.head else epilogue.operands
        return epilogue, inputs

    def _record_head(self, trace: Trace, epilogue: Epilogue, inputs: Sequence[Any]) -> Any:
        assert self.head is not None
        return self.head[0](trace, epilogue, *inputs) if self.takes_epilogue else self.head[0](trace, *inputs)


@contextmanager
def _blaming(node: Node, inputs: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise node_error(node, types_of(inputs), error) from error
