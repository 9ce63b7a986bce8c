"""Contexts, and the tensors and graphs that belong to them.

Every call hands its work to the back end's device before it returns, so the device's queue is the standard's.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from opdock.errors import OpdockError
from opdock.plugin import Array, Executable, RunContext
from opdock.toolkit import GraphCompiler
from opdock_webnn.api.limits import BrowserLimits, Limits
from opdock_webnn.api.operands import Described, MLOperand, constant_contents, fitted
from opdock_webnn.errors import InvalidStateError, NotSupportedError, OperationError, UnknownError

_POWER_PREFERENCES = ("default", "high-performance", "low-power")


def create_context(
    providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    *,
    limits: BrowserLimits | None = None,
    threads: int = 0,
    power_preference: str = "default",
    accelerated: bool = True,
) -> MLContext:
    """A context whose graphs run on opdock's providers.

    Args:
        providers: a priority list, by default the CPU's. Tensors live on the first one's device.
        limits: "chromium", or a browser's `opSupportLimits()` as a JSON file or a dict, to refuse what it would.
        threads: 0 means all usable cores.
        power_preference, accelerated: the standard's hints. They choose nothing here, since `providers` does.
    """
    if power_preference not in _POWER_PREFERENCES:
        raise TypeError(f"power_preference must be one of {', '.join(_POWER_PREFERENCES)}")
    if any("webnn" in ([entry] if isinstance(entry, str) else entry) for entry in providers or ()):
        raise NotSupportedError("webnn cannot be its own back end. Name other providers.")
    narrowed = Limits(limits)
    try:
        return MLContext(GraphCompiler(providers, threads=threads), narrowed, bool(accelerated))
    except OpdockError as error:
        raise NotSupportedError(str(error)) from error


@dataclass(frozen=True, eq=False)
class MLTensor(Described):
    """Data on a context's device."""

    readable: bool
    writable: bool
    constant: bool
    _context: MLContext = field(repr=False)

    def destroy(self) -> None:
        self._context._contents.pop(self, None)


@dataclass(frozen=True, eq=False)
class MLGraph:
    """A compiled graph."""

    inputs: Mapping[str, MLOperand]
    """Those that the outputs depend on. This and `outputs` are additions to the standard."""
    outputs: Mapping[str, MLOperand]
    _context: MLContext = field(repr=False)

    def destroy(self) -> None:
        self._context._executables.pop(self, None)


class MLContext:
    """Owns tensors and graphs, and runs the one on the other. `create_context` makes one."""

    def __init__(self, compiler: GraphCompiler, limits: Limits, accelerated: bool) -> None:
        self._compiler, self._device, self._limits, self._accelerated = compiler, compiler.device, limits, accelerated
        self._contents: weakref.WeakKeyDictionary[MLTensor, Any] = weakref.WeakKeyDictionary()
        """A constant tensor's are on the host, because the back end packs them in its own way."""
        self._executables: weakref.WeakKeyDictionary[MLGraph, Executable] = weakref.WeakKeyDictionary()
        self._lost: Future[dict[str, str]] = Future()

    @property
    def accelerated(self) -> bool:
        return self._accelerated

    @property
    def lost(self) -> Future[dict[str, str]]:
        """Done, with a "message", once the context is destroyed."""
        return self._lost

    def op_support_limits(self) -> dict[str, Any]:
        """The types and ranks that each operator takes, with the standard's keys, as in a browser's JSON."""
        return json.loads(json.dumps(self._limits.table))

    def create_tensor(
        self, data_type: str, shape: Sequence[int], *, readable: bool = False, writable: bool = False
    ) -> MLTensor:
        """A tensor of zeros."""
        self._check_alive()
        tensor = MLTensor(data_type, shape, bool(readable), bool(writable), False, self)  # type: ignore[arg-type]
        self._limits.check_size(tensor, "the tensor")
        try:
            self._contents[tensor] = self._device.upload(np.zeros(tensor.shape, tensor.data_type))
        except Exception as error:
            raise UnknownError(f"Cannot allocate {tensor} on {self._device.name}: {error}") from error
        return tensor

    def create_constant_tensor(self, *contents: Any) -> MLTensor:
        """Weights for many graphs to share, copied from `(array)` or `(data_type, shape, data)`."""
        self._check_alive()
        try:
            array = constant_contents(*contents)
        except MemoryError as error:
            raise UnknownError(f"Cannot allocate a constant tensor: {error}") from error
        return self._constant_tensor_of(array)

    def write_tensor(self, tensor: MLTensor, data: Any) -> None:
        """Copy an array of the tensor's type and size, or its bytes, into it."""
        contents = self._contents_of(tensor)
        if not tensor.writable:
            raise TypeError("the tensor is not writable")
        self._device.copy(self._device.upload(fitted(data, tensor)), contents)

    @overload
    def read_tensor(self, tensor: MLTensor) -> Array: ...
    @overload
    def read_tensor(self, tensor: MLTensor, into: Array | bytearray | memoryview) -> None: ...
    def read_tensor(self, tensor: MLTensor, into: Array | bytearray | memoryview | None = None) -> Array | None:
        """A copy of the contents after all earlier work, in a new array or else in `into`."""
        contents = self._contents_of(tensor)
        if not tensor.readable:
            raise TypeError("the tensor is not readable")
        target = np.empty(tensor.shape, tensor.data_type) if into is None else fitted(into, tensor)
        if into is not None and not (target.flags.writeable and np.may_share_memory(target, np.asarray(into))):
            raise TypeError("into must be writable, and either contiguous or of the tensor's shape")
        try:
            target[...] = self._device.download(contents)
        except Exception as error:
            raise UnknownError(f"Cannot read {tensor} from {self._device.name}: {error}") from error
        return target if into is None else None

    def dispatch(self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        """Run the graph from the input tensors into the output tensors."""
        if not isinstance(graph, MLGraph) or graph._context is not self:
            raise TypeError("the graph is not one of this context's")
        executable = self._executables.get(graph)
        if executable is None:
            raise InvalidStateError("The graph is destroyed.")
        sources, targets = self._bound(inputs, graph.inputs, "input"), self._bound(outputs, graph.outputs, "output")
        if len({*inputs.values(), *outputs.values()}) < len(inputs) + len(outputs):
            raise TypeError("a tensor may be used only once in a dispatch")
        try:
            results = executable.run(sources, RunContext())
        except OpdockError as error:
            raise OperationError(str(error)) from error
        for result, target in zip(results, targets):
            self._device.copy(result, target)

    def destroy(self) -> None:
        """Lose the context, and destroy its graphs and tensors."""
        self._contents.clear()
        self._executables.clear()
        if not self._lost.done():
            self._lost.set_result({"message": "The context was destroyed."})

    def _check_alive(self) -> None:
        if self._lost.done():
            raise InvalidStateError("The context is lost.")

    def _constant_tensor_of(self, array: Array) -> MLTensor:
        """With no copy, for an array that never changes."""
        tensor = MLTensor(array.dtype.name, array.shape, False, False, True, self)
        self._contents[tensor] = array
        return tensor

    def _adopt(self, executable: Executable, inputs: dict[str, MLOperand], outputs: dict[str, MLOperand]) -> MLGraph:
        self._check_alive()
        graph = MLGraph(MappingProxyType(inputs), MappingProxyType(outputs), self)
        self._executables[graph] = executable
        return graph

    def _contents_of(self, tensor: MLTensor) -> Any:
        if not isinstance(tensor, MLTensor) or tensor._context is not self:
            raise TypeError("the tensor is not one of this context's")
        contents = self._contents.get(tensor)
        if contents is None:
            raise TypeError("the tensor is destroyed")
        return contents

    def _bound(self, tensors: Mapping[str, MLTensor], operands: Mapping[str, MLOperand], side: str) -> list[Any]:
        """The tensors' contents, in the order of the graph's operands."""
        if not isinstance(tensors, Mapping) or tensors.keys() != operands.keys():
            raise TypeError(f"the {side}s must be a dict of tensors with exactly the names {list(operands)}")
        contents = [self._contents_of(tensors[name]) for name in operands]
        for name, operand in operands.items():
            tensor = tensors[name]
            if tensor.constant:
                raise TypeError(f"the {side} {name!r} is a constant tensor")
            if (tensor.data_type, tensor.shape) != (operand.data_type, operand.shape):
                raise TypeError(f"the {side} {name!r} is {tensor}, and the graph needs {operand}")
        return contents
