"""A kernel applied to one node. What holds for all kernels is done here, once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._contract.executable import Executable, Launch, Launches, RunContext, node_error, tensor_types
from opdock._contract.kernels import Kernel
from opdock._ir.float16 import as_computed, is_float16, rounded, rounds, with_rounded_constants
from opdock._ir.graph import Node
from opdock._ir.types import Array, DType, is_narrow_float

_TENSOR_LIKE = np.ndarray | np.generic | int | float | complex | str


class BoundKernel(Executable):
    """Each result has its output's type, so a narrow float is rounded after every node."""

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
                if results is None and self._dtypes[0] is not None:
                    raise RuntimeError(f"its kernel {self._name} returned nothing, and must return its result")
                results = (results,)
            if len(results) < len(self._dtypes):
                raise RuntimeError(f"its kernel gave {len(results)} of its {len(self._dtypes)} outputs")
            return [
                result if type(result) is np.ndarray and result.dtype is dtype else self._as_declared(result, dtype)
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

    def _as_declared(self, result: Any, dtype: DType | None) -> Any:
        if isinstance(result, _TENSOR_LIKE):
            return self._converted(np.asarray(result), dtype) if dtype is not None else np.asarray(result)
        return result

    def _converted(self, result: Array, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return result.astype(dtype, copy=False)


class _RoundingKernel(BoundKernel):
    """It needs real float16, and its inputs may be unrounded."""

    def __init__(self, kernel: Kernel, node: Node) -> None:
        super().__init__(kernel, with_rounded_constants(node))
        self._halves = [is_float16(value) for value in node.inputs]

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return super().__call__([rounded(x) if is_half else x for x, is_half in zip(inputs, self._halves)])


class _UnroundedKernel(BoundKernel):
    """Its float16 results stay float32. One that only moves real float16 keeps it, so a table is never widened."""

    def __init__(self, kernel: Kernel, node: Node) -> None:
        super().__init__(kernel, as_computed(node))
        self._halves = [is_float16(value) for value in node.inputs]
        self._widen |= node.operator == "CastLike"  # its target's contents say what it converts to

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if any(is_half and x.dtype == np.float32 for x, is_half in zip(inputs, self._halves)):
            inputs = [_widened(x) if is_half else x for x, is_half in zip(inputs, self._halves)]
        return super().__call__(inputs)

    def _converted(self, result: Array, dtype: DType) -> Array:
        return super()._converted(result, np.dtype(np.float32) if dtype == np.float16 else dtype)


def bind_kernel(kernel: Kernel, node: Node, widens_float16: bool) -> BoundKernel:
    if not widens_float16 or not any(map(is_float16, (*node.inputs, *node.outputs))):
        return BoundKernel(kernel, node)
    # Only of a standard operator is it known that float32 can stand in for float16.
    is_generic = not kernel.domain and all("float32" in names for names in kernel.types.values() if "float16" in names)
    return (_UnroundedKernel if (kernel.widen or is_generic) and not rounds(node) else _RoundingKernel)(kernel, node)


def _widened(value: Any) -> Any:
    return value.astype(np.float32) if isinstance(value, np.ndarray) and is_narrow_float(value.dtype) else value
