"""A provider that is nothing but kernels, run one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from opdock._contract.device import HOST
from opdock._contract.executable import Executable, Launch, Launches, RunContext, node_error, tensor_types
from opdock._contract.kernels import Kernel
from opdock._contract.program import Program, Step
from opdock._contract.provider import Partition, Provider
from opdock._contract.weights import WeightCache
from opdock._ir.graph import Node, Value
from opdock._ir.types import is_narrow_float
from opdock.errors import InvalidGraph


class KernelProvider(Provider):
    """Runs each node through its kernel. Set `device` in a subclass to run elsewhere than on the host.

    A kernel takes the node's inputs by position, an omitted one as None or not at all if it is last. It
    takes by keyword those attributes that it names (all, with `**`), and the `Node` if it names `node`.
    It returns one value, or a tuple for several outputs. If the kernel is a class, it is constructed once
    from the keywords and then called with the inputs.

    On the host, results become arrays of the outputs' element types. A kernel refuses its inputs by
    raising ValueError, IndexError or ArithmeticError, and the core adds the node and the shapes.
    """

    @cached_property
    def _uploads(self) -> WeightCache:
        return WeightCache()

    def compile(self, graph: Partition) -> Executable:
        constants: dict[Value, Any] = {}
        uploaded: dict[Value, Value] = {}

        def operand(value: Value | None, on_host: bool) -> Value | None:
            if value is None or value.const is None:
                return value
            if on_host or self.device is HOST:
                constants[value] = value.const
                return value
            if value not in uploaded:
                uploaded[value] = Value(value.name, value.type)
                upload = partial(self.device.upload, value.const)
                constants[uploaded[value]] = self._uploads.get([value.const], None, upload)
            return uploaded[value]

        steps = []
        for node in graph.nodes:
            on_host = self.host_inputs(node)
            inputs = [operand(value, index in on_host) for index, value in enumerate(node.inputs)]
            steps.append(Step(self.bind(node), inputs, node.outputs))
        program = Program(graph.inputs, steps, graph.outputs, constants)
        program.weight_bytes = sum(value.const.nbytes for value in graph.constants() if value.const is not None)
        return program

    def bind(self, node: Node) -> BoundKernel:
        """The node's kernel with its attributes applied, to call with a list of inputs."""
        kernel = self.kernels.resolve(node)
        if isinstance(kernel, str):
            raise InvalidGraph(f"{self.name} cannot run {node}: {kernel}.")
        return BoundKernel(kernel, node)


class BoundKernel(Executable):
    """A kernel applied to one node. What holds for all kernels is done here, once."""

    def __init__(self, kernel: Kernel, node: Node) -> None:
        self._node, self._name = node, kernel.name
        self._function = np.errstate(all="ignore")(kernel.bind(node))
        self._dtypes = [value and value.dtype for value in node.outputs]
        self._widen = kernel.widen and any(
            value.dtype is None or is_narrow_float(value.dtype) for value in node.operands
        )

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            results = self._function(*(map(_widened, inputs) if self._widen else inputs))
            if not isinstance(results, tuple):
                results = (results,)
            if len(results) < len(self._dtypes):
                raise RuntimeError(f"its kernel gave {len(results)} of its {len(self._dtypes)} outputs")
            return [
                result if type(result) is np.ndarray and result.dtype is dtype else _as_declared(result, dtype)
                for result, dtype in zip(results, self._dtypes)
            ]
        except Exception as error:
            raise node_error(self._node, inputs, error) from error

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        return self(inputs)

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        results = self(inputs)
        yield Launch(self._name, (self._node,), tensor_types(inputs), tensor_types(results))
        return results


def _widened(value: Any) -> Any:
    return value.astype(np.float32) if isinstance(value, np.ndarray) and is_narrow_float(value.dtype) else value


def _as_declared(result: Any, dtype: np.dtype[Any] | None) -> Any:
    if isinstance(result, np.ndarray | np.generic | int | float | complex | str):
        with np.errstate(all="ignore"):
            return np.asarray(result).astype(dtype, copy=False) if dtype is not None else np.asarray(result)
    return result
