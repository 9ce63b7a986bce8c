"""What the core does not take on trust from an executable: its results, and what its exceptions say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock._contract.device import HOST, DeviceTensor
from opdock._contract.executable import Executable, Launch, Launches, RunContext, error_class, tensor_types
from opdock._contract.provider import Partition, Provider
from opdock._ir.graph import Value
from opdock._ir.types import TensorType, dtype_from_name, dtype_name
from opdock.errors import EPFail, OpdockError, PluginError, RuntimeException

_MOST_NODES_NAMED = 4


class Expected(NamedTuple):
    """An output, in plain data, so that a saved plan can check it without reading the partition."""

    type_name: str | None
    """None unless it is a tensor."""
    rank: int | None
    sizes: Sequence[Sequence[int]]
    """An axis, and its size."""
    shared: Sequence[Sequence[int]]
    """An axis, and an input's position and axis that have the same size."""
    is_host_value: bool


def expected_results(partition: Partition) -> list[Expected]:
    symbols = {
        dim: (position, axis)
        for position, value in enumerate(partition.inputs)
        for axis, dim in enumerate(value.shape or ())
        if isinstance(dim, str)
    }

    def expected(value: Value) -> Expected:
        dims = list(enumerate(value.shape or ()))
        return Expected(
            None if value.dtype is None else dtype_name(value.dtype),
            value.rank,
            [(axis, dim) for axis, dim in dims if isinstance(dim, int)],
            [(axis, *symbols[dim]) for axis, dim in dims if isinstance(dim, str) and dim in symbols],
            value in partition.host_values,
        )

    return list(map(expected, partition.outputs))


def compiled(result: object) -> Executable:
    """What a provider's `compile` gave."""
    if not isinstance(result, Executable):
        raise PluginError(f"compiling gave {type(result).__name__}, and must give an Executable")
    if not result._has_launches and type(result).run is Executable.run and "run" not in vars(result):
        raise PluginError(f"its executable {type(result).__name__} must define run or launches")
    return result


class Checked(Executable):
    """It reads the partition only for an error or a launch."""

    def __init__(self, inner: Executable, provider: Provider, partition: Partition, expected: Sequence[Any]) -> None:
        self.inner, self._provider, self._partition = inner, provider, partition
        self.expected = [Expected(*each) for each in expected]
        self._kinds = [
            np.ndarray if each.is_host_value or provider.device is HOST else DeviceTensor for each in self.expected
        ]
        self._dtypes = [each.type_name and dtype_from_name(each.type_name) for each in self.expected]

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        try:
            results = self.inner.run(inputs, context)
        except Exception as error:
            self._blame(error, inputs)
            raise
        return self._checked(results, inputs, context)

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        if not self.inner._has_launches:
            results = self.run(inputs, context)
            nodes = tuple(node for node in self._partition.all_nodes() if node not in self._partition.host_nodes)
            yield Launch(self._provider.name, nodes, tensor_types(inputs), tensor_types(results))
            return results
        try:
            results = yield from self.inner.launches(inputs, context)
        except Exception as error:
            self._blame(error, inputs)
            raise
        return self._checked(results, inputs, context)

    def _checked(self, results: Any, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        if not isinstance(results, list | tuple) or len(results) != len(self.expected):
            got = f"{len(results)} results" if isinstance(results, list | tuple) else _described(results)
            raise EPFail(
                f"{self._provider.name} gave {got} for {self._nodes()}, and must give a list of {len(self.expected)}."
            )
        bound = context.bound_outputs(self.inner)
        for at, (result, expected) in enumerate(zip(results, self.expected)):
            if expected.type_name is None:
                continue
            is_usable = isinstance(result, self._kinds[at]) or (bound is not None and result is bound.buffers[at])
            if not is_usable or getattr(result, "dtype", None) != self._dtypes[at]:
                results = [*results[:at], result := self._tolerated(result, at, inputs), *results[at + 1 :]]
            if expected.rank is not None and not _fits(result.shape, expected, inputs):
                raise self._mismatch(result, at, inputs)
        return results

    def _tolerated(self, result: Any, at: int, inputs: Sequence[Any]) -> Any:
        """NumPy's scalars and its own kinds of text become tensors, and float16 may have been widened."""
        name = self.expected[at].type_name
        tensor = np.asarray(result) if isinstance(result, np.generic) else result
        if isinstance(tensor, self._kinds[at]):
            if name == "string" and isinstance(tensor, np.ndarray) and tensor.dtype.kind == "U":
                return tensor.astype(object)
            may_be_wide = self._provider.widens_float16 and name == "float16"
            if tensor.dtype == self._dtypes[at] or (may_be_wide and tensor.dtype == np.float32):
                return tensor
        raise self._mismatch(result, at, inputs)

    def _mismatch(self, result: Any, at: int, inputs: Sequence[Any]) -> OpdockError:
        value, expected = self._partition.outputs[at], self.expected[at]
        sizes = {
            **{each[0]: each[1] for each in expected.sizes},
            **{axis: inputs[one].shape[other] for axis, one, other in expected.shared},
        }
        shape = None if expected.rank is None else tuple(map(sizes.get, range(expected.rank)))
        wanted = TensorType(dtype_from_name(expected.type_name or ""), shape)
        place = "a NumPy array" if self._kinds[at] is np.ndarray else "a tensor of its device"
        advice = "" if isinstance(result, self._kinds[at]) else f", as {place}"
        return EPFail(
            f"{self._provider.name} gave {_described(result)} for {value.name!r}, the result of "
            f"{self._partition.producers()[value]}, which must be {wanted}{advice}."
        )

    def _blame(self, error: Exception, inputs: Sequence[Any]) -> None:
        """Raise one of our errors in the place of an engine's."""
        if type(error) is RuntimeException:
            error.args = (*error.args, f"The provider was {self._provider.name}.")
        if not isinstance(error, OpdockError | MemoryError):
            shapes = ", ".join(map(str, tensor_types(inputs))) or "no tensors"
            message = (
                f"{self._provider.name} failed to run {self._nodes()} on {shapes}: {type(error).__name__}: {error}"
            )
            raise error_class(error)(*message.strip().splitlines()) from error

    def _nodes(self) -> str:
        nodes = [node for node in self._partition.nodes if node not in self._partition.host_nodes]
        named = ", ".join(f"{node.name!r} ({node.operator})" for node in nodes[:_MOST_NODES_NAMED])
        rest = f" and {len(nodes) - _MOST_NODES_NAMED} more" * (len(nodes) > _MOST_NODES_NAMED)
        return f"node{'s' * (len(nodes) > 1)} {named}{rest}"


def checked(executable: Executable, provider: Provider, partition: Partition, expected: Sequence[Any]) -> Executable:
    return Checked(executable, provider, partition, expected) if provider.checks_results else executable


def unchecked(executable: Executable) -> Executable:
    """The one that its provider knows."""
    return executable.inner if isinstance(executable, Checked) else executable


def _fits(shape: Sequence[int], expected: Expected, inputs: Sequence[Any]) -> bool:
    if len(shape) != expected.rank:
        return False
    for axis, size in expected.sizes:
        if shape[axis] != size:
            return False
    for axis, position, other in expected.shared:  # noqa: SIM110  # a generator takes twice the time
        if shape[axis] != inputs[position].shape[other]:
            return False
    return True


def _described(result: Any) -> str:
    if isinstance(result, np.ndarray | DeviceTensor):
        return str(TensorType(result.dtype, tuple(result.shape)))
    return "nothing" if result is None else f"a {type(result).__name__}"
