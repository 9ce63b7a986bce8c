"""A provider whose engine needs every shape before it compiles."""

from __future__ import annotations

import contextlib
import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opdock._contract.checked import compiled
from opdock._contract.device import HOST, move
from opdock._contract.executable import (
    Executable,
    Launch,
    Launches,
    Recordings,
    RunContext,
    compile_error,
    tensor_types,
)
from opdock._contract.provider import Partition, Provider, ProviderContext
from opdock._contract.saving import reporting_load
from opdock._interrupts import uninterrupted
from opdock._ir.graph import substitute
from opdock._ir.types import Array
from opdock._plan.graph_records import SavedPartition, partition_record
from opdock._session.process_state import per_process
from opdock._session.providers import HOST_PROVIDER, create_provider
from opdock.errors import InvalidArgument, InvalidGraph

_Key = tuple[tuple[tuple[int, ...], bytes], ...]
"""Each input's shape, with its contents if they are read on the host."""


class StaticShapeProvider(Provider):
    """Compiles each partition once for each set of input shapes that it meets.

    Shape arithmetic is worked out beforehand, so it neither ends a partition nor reaches `compile_static`.
    """

    inlines_shape_arithmetic = True
    most_shapes: int = 8
    """How many executables a partition keeps. The one that has been unused for longest goes first."""

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._save_again = context.save_again

    @abstractmethod
    def compile_static(self, graph: Partition) -> Executable:
        """As `compile`, for a partition whose inputs have numbers for all their sizes. It has no `host_values`."""

    def load_static(self, graph: Partition, saved: Any) -> Executable | None:
        """As `load`, for an executable of `compile_static`."""
        return None

    def compile(self, graph: Partition) -> Executable:
        if graph.bodies:
            raise ValueError("a StaticShapeProvider cannot take control flow")
        on_host = [value in graph.host_values for value in graph.inputs]
        executable = _PerShape(self, graph, _copy_of(graph), on_host)
        shapes: list[Any] = [value.shape for value in graph.inputs]
        if not any(on_host) and all(shape is not None and all(type(size) is int for size in shape) for shape in shapes):
            executable.compile(tuple((shape, b"") for shape in shapes))
        return executable

    def load(self, graph: Partition, saved: Any) -> Executable | None:
        executable = _PerShape(self, graph, graph, saved["on_host"])
        for key, *rest in saved["variants"]:
            executable.variants[tuple((tuple(shape), bytes(data)) for shape, data in key)] = _Variant(*rest)
        return executable


@dataclass
class _Variant:
    """The work for one key."""

    reads: Sequence[int]
    """The positions of the inputs that it still needs."""
    constants: Sequence[Array | None]
    """For each output, its contents if they follow from the key."""
    saved: Any = None
    executable: Executable | None = None

    def save(self) -> Any:
        return self.executable.save() if self.saved is None and self.executable else self.saved

    def merged(self, results: Any) -> Any:
        if all(contents is None for contents in self.constants):
            return results
        computed = iter(results)
        return [next(computed, None) if contents is None else contents.copy() for contents in self.constants]


class _Idle(Executable):
    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        return []


class _PerShape(Executable):
    def __init__(
        self, provider: StaticShapeProvider, graph: Partition, whole: Partition, on_host: Sequence[bool]
    ) -> None:
        """`whole` is the graph with its constants, which the session clears from one that it has compiled."""
        self.variants: dict[_Key, _Variant] = {}
        """The least recently used first. It is replaced and never changed, so that any thread may read it."""
        self._provider, self._graph, self._whole, self._on_host = provider, graph, whole, on_host
        self._compiling, self._listing, self._count = per_process(threading.Lock), per_process(threading.Lock), 0

    @property
    def weight_bytes(self) -> int:  # type: ignore[override]
        return sum(each.executable.weight_bytes for each in self.variants.values() if each.executable)

    @property
    def recordings(self) -> Recordings:
        return Recordings(self._count)

    def prepare(self, inputs: Sequence[Any], context: RunContext) -> None:
        self._ready(inputs)

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        variant, executable = self._ready(inputs)
        return variant.merged(executable.run([inputs[at] for at in variant.reads], context))

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        variant, executable = self._ready(inputs)
        nodes = [node for node in self._graph.nodes if node not in self._graph.host_nodes]
        if not executable._has_launches:
            results = self.run(inputs, context)
            yield Launch(self._provider.name, tuple(nodes), tensor_types(inputs), tensor_types(results))
            return results
        originals = {node.name: node for node in nodes}
        launches = executable.launches([inputs[at] for at in variant.reads], context)
        try:
            while True:
                launch = next(launches)
                yield replace(launch, nodes=tuple(originals.get(node.name, node) for node in launch.nodes))
        except StopIteration as finished:
            return variant.merged(finished.value)
        finally:
            launches.close()

    def save(self) -> Any:
        variants = [(key, each.reads, each.constants, each.save()) for key, each in self.variants.items()]
        return {"on_host": self._on_host, "variants": [each for each in variants if each[-1] is not None]}

    def compile(self, key: _Key) -> _Variant:
        graph, reads, constants = self._specialized(key)
        executable = compiled(self._provider.compile_static(graph)) if graph.nodes else _Idle()
        self._count += 1
        return self._remember(key, _Variant(reads, constants, None, executable))

    def _ready(self, inputs: Sequence[Any]) -> tuple[_Variant, Executable]:
        key = tuple((tuple(x.shape), x.tobytes() if is_read else b"") for x, is_read in zip(inputs, self._on_host))
        variant = self.variants.get(key)
        if variant is None or variant.executable is None:
            try:
                with self._compiling():
                    variant = self._made(key)
            except (InvalidGraph, InvalidArgument):
                raise
            except Exception as error:
                self._check_inputs(inputs)
                raise compile_error(self._provider.name, error) from error
        elif len(self.variants) > 1:
            self._remember(key, variant)
        assert variant.executable is not None
        return variant, variant.executable

    def _check_inputs(self, inputs: Sequence[Any]) -> None:
        """An engine also refuses shapes that the model cannot take, which must not cost a session its provider."""
        with contextlib.suppress(InvalidGraph):  # cpu-numpy lacks an operator
            create_provider(HOST_PROVIDER).compile(self._whole).run(move(list(inputs), HOST), RunContext())

    def _made(self, key: _Key) -> _Variant:
        variant = self.variants.get(key)
        if variant and not variant.executable:
            graph = SavedPartition.of(lambda: partition_record(self._specialized(key)[0]), _no_host_nodes)
            with contextlib.suppress(Exception), reporting_load(self._provider):
                if executable := self._provider.load_static(graph, variant.saved):
                    variant.executable = compiled(executable)
        if variant and variant.executable:
            return self._remember(key, variant)
        variant = self.compile(key)
        self._provider._save_again()
        return variant

    def _specialized(self, key: _Key) -> tuple[Partition, list[int], list[Array | None]]:
        with uninterrupted():
            from opdock.toolkit._specializing import specialized

        return specialized(self._whole, key)

    def _remember(self, key: _Key, variant: _Variant) -> _Variant:
        with self._listing():
            others = [pair for pair in self.variants.items() if pair[0] != key]
            self.variants = dict([*others, (key, variant)][-max(self._provider.most_shapes, 1) :])
        return variant


def _copy_of(graph: Partition) -> Partition:
    constants = {value: replace(value) for value in graph.constants()}
    nodes = {node: replace(node) for node in graph.nodes}
    for node in nodes.values():
        substitute(node, constants)
    host_nodes = {nodes[node]: function for node, function in graph.host_nodes.items()}
    return Partition(
        graph.inputs,
        list(nodes.values()),
        graph.outputs,
        graph.name,
        host_values=graph.host_values,
        host_nodes=host_nodes,
        unrounded=graph.unrounded,
    )


def _no_host_nodes(node: object) -> Any:
    raise AssertionError("A static partition has no host nodes.")
