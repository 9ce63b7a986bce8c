"""A partition as builder calls, once the shapes of its inputs are known."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opdock.errors import NotImplemented
from opdock.plugin import Array, Graph, Kernel, Node, Partition, Provider, RunContext, TensorType, Value, node_error
from opdock.toolkit import GraphCompiler
from opdock_webnn import MLContext, MLOperand, NotSupportedError
from opdock_webnn.provider.kernels.registry import call
from opdock_webnn.provider.translator import Check, Translator, may_be_empty


class Translated(NamedTuple):
    inputs: dict[str, int]
    """For each input of the builder, the position of the partition's input."""
    results: list[MLOperand | Array]
    """An array is an output that WebNN has no part in: it is empty, or follows from shapes."""


class _Step(NamedTuple):
    node: Node
    function: Callable[..., Any]
    on_host: Collection[int] | None
    """None for shape arithmetic, which is all on the host."""


class Translation:
    """Holds the partition's constants, so that all graphs which it builds share one copy of the weights."""

    def __init__(self, provider: Provider, context: MLContext, partition: Partition) -> None:
        self.partition, self.context = partition, context
        self._steps: list[_Step] = []
        self._arrays: dict[Value, Array] = {}
        weights: dict[Value, int] = {}
        for node in partition.nodes:
            if node in partition.host_nodes:
                step = _Step(node, partition.host_nodes[node], None)
            else:
                kernel = provider.kernels.resolve(node)
                assert isinstance(kernel, Kernel)
                step = _Step(node, kernel.bind(node), provider.host_inputs(node))
            self._steps.append(step)
            for index, value in enumerate(node.inputs):
                if value is not None and value.const is not None:
                    self._arrays[value] = value.const
                    if step.on_host is not None and index not in step.on_host:
                        weights[value] = value.const.nbytes
        self.weight_bytes = sum(weights.values())

    def translate(self, builder: Translator, inputs: Sequence[Array]) -> Translated:
        """Only the shapes of the inputs count, except for those of `partition.host_values`."""
        arrays = {**self._arrays, **dict(zip(self.partition.inputs, inputs))}
        positions = {value: index for index, value in enumerate(self.partition.inputs)}
        fed = positions.keys() - self.partition.host_values
        operands: dict[Value, MLOperand] = {}
        names: dict[str, int] = {}

        def as_operand(value: Value) -> MLOperand | Array:
            if value in operands:
                return operands[value]
            array = arrays[value]
            if not array.size:
                return array
            if value in fed:
                name = value.name if value.name and value.name not in names else f"{value.name}#{positions[value]}"
                names[name] = positions[value]
                operands[value] = builder.fed(name, array)
            else:
                operands[value] = builder.known_constant(array)
            return operands[value]

        def as_array(value: Value) -> Array:
            """Zeros where the contents are not known, for those who need only a shape."""
            if value in arrays and value not in fed:
                return arrays[value]
            shape = (arrays[value] if value in arrays else operands[value]).shape
            return np.broadcast_to(np.zeros((), value.dtype), shape)

        for node, function, on_host in self._steps:
            if on_host is None:
                results = function([value and as_array(value) for value in node.inputs])
            else:
                earlier = len(builder.checks)
                try:
                    given = [
                        value and (as_array(value) if index in on_host else as_operand(value))
                        for index, value in enumerate(node.inputs)
                    ]
                    results = _call(node, function, builder, given, on_host)
                except (TypeError, ValueError, LookupError, ArithmeticError, NotSupportedError) as error:
                    del builder.checks[earlier:]
                    unknown = (value for value in node.operands if value in fed or value not in arrays)
                    has_data = any(as_array(value).size for value in unknown)
                    results = _without_webnn(
                        node, [value and as_array(value) for value in node.inputs], has_data, error
                    )
                builder.checks[earlier:] = [
                    _blamed(check, node, [value and as_array(value) for value in node.inputs])
                    for check in builder.checks[earlier:]
                ]
            for value, result in zip(node.outputs, results):
                if isinstance(result, MLOperand) and value is not None:
                    if result not in map(operands.get, node.operands):  # a node that changes nothing makes no call
                        builder.node_names[result] = node.name
                    operands[value] = result
                elif value is not None:
                    arrays[value] = result
        outputs = self.partition.outputs
        return Translated(names, [arrays[value] if value in arrays else operands[value] for value in outputs])


def _call(
    node: Node, function: Callable[..., Any], builder: Translator, given: Sequence[Any], on_host: Collection[int]
) -> Sequence[Any]:
    empty = [index for index, item in enumerate(given) if index not in on_host and isinstance(item, np.ndarray)]
    if not all(may_be_empty(node, index) for index in empty):
        raise NotSupportedError("WebNN has no empty tensors")
    return call(function, builder, node, given)


def _blamed(check: Check, node: Node, inputs: Sequence[Array | None]) -> Check:
    """With the message that the other providers give a node that fails."""
    return check._replace(complaint=str(node_error(node, inputs, ValueError(check.complaint))))


def _without_webnn(node: Node, inputs: Sequence[Array | None], has_data: bool, cause: Exception) -> Sequence[Array]:
    """The results of a node that the builder refused, where they are empty or depend on no data.

    A host kernel works that out from zeros. If the inputs are at fault, it also raises the usual error.
    """
    formals = [
        None if array is None else Value(str(at), TensorType(array.dtype, array.shape))
        for at, array in enumerate(inputs)
    ]
    graph = Graph([value for value in formals if value], [replace(node, inputs=formals)], node.results)
    executable = GraphCompiler(["cpu-numpy"]).compile(graph, {})
    results = iter(executable.run([array for array in inputs if array is not None], RunContext()))
    outputs: list[Any] = [value and next(results) for value in node.outputs]
    if has_data and any(array is not None and array.size for array in outputs):
        raise node_error(node, inputs, NotImplemented(f"webnn cannot run it at these sizes: {cause}")) from cause
    return outputs
