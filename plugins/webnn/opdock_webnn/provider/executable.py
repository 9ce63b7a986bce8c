"""A compiled partition: a graph for each set of input shapes that has come lately."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from opdock.errors import EPFail, InvalidArgument
from opdock.plugin import Array, Executable, Launch, Launches, RunContext, TensorType
from opdock_webnn import MLOperand, MLTensor, OperationError
from opdock_webnn.provider.translation import Translation
from opdock_webnn.provider.translator import Translator, as_data

_Tensors = dict[str, MLTensor]
_FAILURES = "failures"


class _Built:
    """A graph, and the tensors that it is dispatched with."""

    def __init__(self, translation: Translation, builder: Translator, inputs: Sequence[Array]) -> None:
        self._context = translation.context
        self._dtypes = [np.dtype(value.dtype) for value in translation.partition.outputs]
        self._positions, self._results = translation.translate(builder, inputs)
        outputs = {
            str(index): builder.as_output(result)
            for index, result in enumerate(self._results)
            if isinstance(result, MLOperand)
        }
        self._complaints = [check.complaint for check in builder.checks]
        if self._complaints:
            outputs[_FAILURES] = builder.failures()
        self._graph = builder.build(outputs) if outputs else None
        self._idle: list[tuple[_Tensors, _Tensors]] = []
        """Each run in progress has a set of its own."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            sources, targets = self._idle.pop()
        except IndexError:
            sources, targets = self._allocate()
        for name, tensor in sources.items():
            self._context.write_tensor(tensor, as_data(inputs[self._positions[name]]))
        if self._graph is not None:
            self._context.dispatch(self._graph, sources, targets)
        failed = np.flatnonzero(self._context.read_tensor(targets[_FAILURES]) if self._complaints else ())
        outputs = [
            self._context.read_tensor(targets[str(index)]).view(dtype)
            if isinstance(result, MLOperand)
            else result.copy()
            for index, (result, dtype) in enumerate(zip(self._results, self._dtypes))
        ]
        self._idle.append((sources, targets))
        if len(failed):
            raise InvalidArgument(self._complaints[failed[0]])
        return outputs

    def _allocate(self) -> tuple[_Tensors, _Tensors]:
        if self._graph is None:
            return {}, {}
        create = self._context.create_tensor
        return (
            {name: create(each.data_type, each.shape, writable=True) for name, each in self._graph.inputs.items()},
            {name: create(each.data_type, each.shape, readable=True) for name, each in self._graph.outputs.items()},
        )


class WebNNExecutable(Executable):
    def __init__(self, translation: Translation, new_builder: Callable[[], Translator], most_graphs: int) -> None:
        self._translation, self._new_builder, self._most_graphs = translation, new_builder, most_graphs
        partition = translation.partition
        self._is_read = [value in partition.host_values for value in partition.inputs]
        self._built: dict[Hashable, _Built] = {}
        self.weight_bytes = translation.weight_bytes

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        key = tuple((array.shape, is_read and array.tobytes()) for array, is_read in zip(inputs, self._is_read))
        try:
            context.check()
            built = self._built.get(key) or _Built(self._translation, self._new_builder(), inputs)
            recent = [item for item in self._built.items() if item[0] != key]
            # Replaced whole, so that other threads need no lock.
            self._built = dict([*recent, (key, built)][-self._most_graphs :])
            context.check()
            return built.run(inputs)
        except OperationError as error:
            raise EPFail(f"webnn's back end failed: {error}") from error

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        outputs = self.run(inputs, context)
        taken, given = (tuple(TensorType(each.dtype, each.shape) for each in side) for side in (inputs, outputs))
        yield Launch("dispatch", tuple(self._translation.partition.nodes), taken, given)
        return outputs
