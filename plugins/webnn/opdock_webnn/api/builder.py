"""The builder: inputs, constants, the operators of all families, and `build`."""

from collections.abc import Mapping, Sequence
from typing import Any

from opdock.errors import OpdockError
from opdock_webnn.api.context import MLContext, MLGraph, MLTensor
from opdock_webnn.api.operands import MLOperand, Operation, constant_contents
from opdock_webnn.api.operators.elementwise import Elementwise
from opdock_webnn.api.operators.indexing import Indexing
from opdock_webnn.api.operators.layers import Layers
from opdock_webnn.api.operators.movement import Movement
from opdock_webnn.api.operators.recurrent import Recurrent
from opdock_webnn.api.operators.spatial import Spatial
from opdock_webnn.errors import OperationError
from opdock_webnn.lowering import OPSETS, lower


class MLGraphBuilder(Elementwise, Indexing, Layers, Movement, Recurrent, Spatial):
    """Builds one graph. Each call is checked at once, and its result has a type and a shape."""

    def __init__(self, context: MLContext) -> None:
        super().__init__(context)
        self._input_names: set[str] = set()
        self._tensors: dict[MLOperand, MLTensor] = {}

    def input(self, name: str, data_type: str, shape: Sequence[int]) -> MLOperand:
        self._check_can_build()
        _check_name(name)
        if name in self._input_names:
            raise TypeError(f"there is already an input {name!r}")
        operand = MLOperand(data_type, shape)  # type: ignore[arg-type]
        self._limits.check(operand, "input")
        self._input_names.add(name)
        self._sources[operand] = name
        return operand

    def constant(self, *contents: Any) -> MLOperand:
        """From `(array)`, `(data_type, number)` or `(data_type, shape, data)`, which are copied, or `(tensor)`."""
        tensor = contents[0] if len(contents) == 1 and isinstance(contents[0], MLTensor) else None
        if tensor is not None:
            array = self._context._contents_of(tensor)
            if not tensor.constant:
                raise TypeError("the tensor is not constant: make it with create_constant_tensor")
        self._check_can_build()
        if tensor is None:
            array = constant_contents(*contents)
        operand = MLOperand(array.dtype.name, array.shape)
        self._limits.check(operand, "constant")
        self._sources[operand] = array
        if tensor is not None:
            self._tensors[operand] = tensor
        return operand

    def build(self, outputs: Mapping[str, MLOperand]) -> MLGraph:
        """Compile what the outputs depend on. After a TypeError the builder can still be used."""
        self._check_can_build()
        if not isinstance(outputs, Mapping) or not outputs:
            raise TypeError("build needs a dict with at least one named operand")
        for name, operand in outputs.items():
            _check_name(name)
            self._check_owned(operand, f"the output {name!r}")
            if not isinstance(self._sources[operand], Operation):
                raise TypeError(f"the output {name!r} is an input or a constant: pass it through identity")
            self._limits.check(operand, "output")
        sources = self._needed_for(outputs)
        for operand in sources.keys() & self._tensors.keys():
            self._context._contents_of(self._tensors[operand])
        self._has_built = True
        self._sources, self._tensors = {}, {}
        try:
            executable = self._context._compiler.compile(lower(sources, outputs), OPSETS)
        except (OpdockError, MemoryError) as error:
            raise OperationError(f"The graph cannot be compiled: {error}") from error
        inputs = {source: operand for operand, source in sources.items() if isinstance(source, str)}
        return self._context._adopt(executable, inputs, dict(outputs))


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a name must be text and not empty, but is {name!r}")
